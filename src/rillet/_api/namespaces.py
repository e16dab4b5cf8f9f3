"""Shows the lazily loaded namespaces to editors and type checkers."""

from rillet import dtypes, errors, random
