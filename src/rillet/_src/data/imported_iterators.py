"""TensorFlow's ops that read datasets, as its files hold them."""

from __future__ import annotations

import secrets
import weakref
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.attributes import DTypes, Shapes
from rillet._src.core.context import Body
from rillet._src.core.errors import NotFoundError, OutOfRangeError, invalid
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed
from rillet._src.data import handles, mapping
from rillet._src.data.blocks import Element
from rillet._src.data.imported_datasets import TypedPlan, call_of, check_types, declare, plan_of, scalar_shape, value_of
from rillet._src.files import access
from rillet._src.ops import resources, variants


class _Cursor(handles.Cursor):
    """It reads files with the leave of the call that started it, which was fed their paths."""

    def start(self, plan: Any) -> None:
        with self.lock:
            self.types: DTypes = plan.types if plan else ()
            self.grant = access.current_grant()
            super().start(plan)

    def next(self) -> Element | None:
        with access.granting(self.grant):
            return super().next()

    def checked_next(self, output_types: DTypes, output_shapes: Shapes) -> Element | None:
        """Compiled code relies on the types and shapes that a node states."""
        with self.lock:
            element, types = self.next(), self.types
        if element is not None:
            check_types("the elements", types, output_types)
            variants.check_components(element, output_types, output_shapes)
        return element


_named: weakref.WeakValueDictionary[bytes, _Cursor] = weakref.WeakValueDictionary()


def _cursor(iterator: Array) -> _Cursor:
    if not isinstance(cursor := value_of(iterator), _Cursor):
        raise invalid(f"the handle must be that of an iterator of the loaded graph, but holds {cursor!r}.")
    return cursor


def _stated_shapes(*inputs: Any, output_types: DTypes, output_shapes: Shapes, **attrs: Any) -> Shapes:
    if len(output_shapes) != len(output_types):
        raise invalid(f"there are {len(output_types)} `output_types`, but {len(output_shapes)} `output_shapes`.")
    return output_shapes


@declare("Iterator IteratorV2", "-> handle: resource", scalar_shape)
def _iterator(*, shared_name: str, container: str) -> _Cursor:
    return resources.shared(container, shared_name, _Cursor)


@declare("OneShotIterator", "-> handle: resource", scalar_shape)
def _one_shot(*, dataset_factory: Body, container: str = "", shared_name: str = "") -> _Cursor:
    make = call_of(dataset_factory, (), (), (dtypes.variant,))
    return resources.shared(container, shared_name, lambda: _Cursor(plan_of(make(())[0])))


@declare("AnonymousIterator AnonymousIteratorV3", "-> handle: resource", scalar_shape)
def _anonymous() -> _Cursor:
    return _Cursor()


@declare("AnonymousIteratorV2", "-> handle: resource, deleter: variant", lambda: ((), ()))
def _anonymous_with_deleter() -> tuple[_Cursor, Array]:
    return _Cursor(), boxed(None)


@declare("DeleteIterator", "resource, variant ->", scalar_shape)
def _delete(handle: Array, deleter: Array) -> None:
    _cursor(handle).start(None)


@declare("MakeIterator", "variant, resource ->", scalar_shape)
def _start(dataset: Array, iterator: Array) -> None:
    _cursor(iterator).start(plan_of(dataset))


@declare("IteratorGetNext IteratorGetNextSync", "resource -> components: *output_types", _stated_shapes)
def _get_next(iterator: Array, *, output_types: DTypes, output_shapes: Shapes) -> Element:
    element = _cursor(iterator).checked_next(output_types, output_shapes)
    if element is None:
        raise OutOfRangeError.of("End of sequence")
    return element


@declare("IteratorGetNextAsOptional", "resource -> optional: variant", scalar_shape)
def _get_optional(iterator: Array, *, output_types: DTypes, output_shapes: Shapes) -> Array:
    return boxed(variants.OptionalValue(_cursor(iterator).checked_next(output_types, output_shapes)))


@declare("IteratorToStringHandle", "resource -> string_handle: string", scalar_shape)
def _to_string(resource_handle: Array) -> Array:
    cursor = _cursor(resource_handle)
    name = vars(cursor).setdefault("name", secrets.token_hex().encode())  # So that no other model can guess it.
    _named[name] = cursor
    return boxed(name)


@declare("IteratorFromStringHandle IteratorFromStringHandleV2", "string -> resource_handle: resource", scalar_shape)
def _from_string(string_handle: Array) -> _Cursor:
    cursor = _named.get(value_of(string_handle))
    if cursor is None:
        raise NotFoundError.of(f"no iterator has the handle {value_of(string_handle)!r}.")
    return cursor


@declare("DatasetToSingleElement", "variant -> components: *output_types", _stated_shapes)
def _single_element(dataset: Array, *, output_types: DTypes, output_shapes: Shapes) -> Element:
    check_types("the elements", plan_of(dataset).types, output_types)
    element = handles.single_element.function(dataset, output_types=output_types, output_shapes=output_shapes)
    return variants.check_components(element, output_types, output_shapes)


@declare("ReduceDataset", "variant, *Tstate, *Targuments -> components: *output_types", _stated_shapes)
def _reduce(
    input_dataset: Array, initial_state: list[Array], other_arguments: list[Array], *, f: Body, Tstate: DTypes,
    Targuments: DTypes, output_types: DTypes, output_shapes: Shapes,
) -> Element:  # fmt: skip
    plan = plan_of(input_dataset)
    call = call_of(f, Tstate + plan.types + Targuments, other_arguments, Tstate)
    folded = boxed(TypedPlan(Tstate, mapping.Fold, [plan], call, initial_state))
    return _single_element(folded, output_types=output_types, output_shapes=output_shapes)


@declare("DatasetCardinality", "variant -> cardinality: int64", scalar_shape)
def _cardinality(input_dataset: Array) -> int:
    return handles.cardinality.function(boxed(plan_of(input_dataset)))
