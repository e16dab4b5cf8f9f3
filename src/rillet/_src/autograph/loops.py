"""`while` and `for` on tensors.

An object of unknown length, such as a dataset or its iterator, joins in by defining `__rillet_for__(self)`. That is
called once, in the graph, before the loop. It returns a function of no arguments which adds the ops that fetch the
next element, and gives an optional: an object with `has_value()` (a scalar bool tensor) and `get_value()`.
For a dataset that is `iter(self).get_next_as_optional`. `enumerate` and `zip` of such objects need nothing more.
"""
