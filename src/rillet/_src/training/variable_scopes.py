"""`variable_scope` and `get_variable`, which make and share variables by name."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import current, executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import outermost
from rillet._src.core.names import name_scope
from rillet._src.core.shapes import TensorShape
from rillet._src.graph.building import GraphKeys
from rillet._src.graph.graph import Graph
from rillet._src.graph.scopes import get_current_name_scope, home_graph
from rillet._src.ops import initializers
from rillet._src.ops.variable import Variable
from rillet._src.ops.variable_creators import Creatable


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE
_DEFAULTS = ("initializer", "regularizer", "caching_device", "partitioner", "dtype", "use_resource", "constraint")


class _AnyVariable(Creatable):
    def __call__(
        cls, initial_value: Any = None, trainable: bool | None = None, collections: Any = None,
        validate_shape: bool = True, caching_device: Any = None, name: str | None = None, variable_def: Any = None,
        dtype: Any = None, expected_shape: Any = None, import_scope: str | None = None, constraint: Any = None,
        use_resource: bool | None = None, synchronization: Any = None, aggregation: Any = None, shape: Any = None,
    ) -> Variable:  # fmt: skip
        if not isinstance(collections, list | tuple | set | None):
            raise ValueError(f"`collections` must be a list, tuple or set, but is {collections!r}.")
        return Variable(
            initial_value, trainable, validate_shape, caching_device, name, variable_def, dtype, import_scope,
            constraint, synchronization, aggregation, shape, collections=collections,
        )  # fmt: skip

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Variable)


class VariableV1(Variable, metaclass=_AnyVariable):
    """`Variable` with TensorFlow 1's arguments. It is a resource variable whatever `use_resource` says."""


class VariableScope:
    """A prefix for the names of variables, whether they are reused, and defaults for making them."""

    def __init__(self, reuse: Any, name: str = "") -> None:
        self.reuse, self.name, self.original_name_scope = reuse, name, ""
        self.initializer = self.regularizer = self.caching_device = self.partitioner = None
        self.use_resource = self.constraint = None
        self.custom_getter: Any = None
        self.dtype = dtypes.float32

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        self.regularizer = regularizer

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = dtype

    def set_custom_getter(self, custom_getter: Any) -> None:
        self.custom_getter = custom_getter

    def set_caching_device(self, caching_device: Any) -> None:
        self.caching_device = caching_device

    def get_collection(self, name: Any) -> list[Any]:
        return home_graph().get_collection(name, self.name + "/")

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def within(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


class _Place(threading.local):
    """Where one thread is among a graph's variable scopes."""

    def __init__(self) -> None:
        self.scope = VariableScope(False)
        self.opened: Counter[str] = Counter()
        self.store: dict[str, Any] | None = None  # That of the template being called eagerly.

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph's copy is in no scope."""
        return _Place, ()


def _state() -> tuple[_Place, dict[str, Any]]:
    attributes = vars(home_graph())
    return attributes.get("_variable_scopes") or attributes.setdefault("_variable_scopes", (_Place(), {}))


def get_variable_scope() -> VariableScope:
    return _state()[0].scope


@contextmanager
def storing_in(store: dict[str, Any]) -> Iterator[None]:
    """Eagerly, `get_variable` keeps nothing, except in this block."""
    place = _state()[0]
    previous, place.store = place.store, store
    try:
        yield
    finally:
        place.store = previous


@contextmanager
def absolute_names() -> Iterator[None]:
    """The variables made in this block have no name scope."""
    outer = outermost()
    with name_scope(None), outer.name_scope(None) if isinstance(outer, Graph) else ExitStack():
        yield


def _chained(inner: Any, outer: Any) -> Any:
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


@contextmanager
def variable_scope(
    name_or_scope: Any, default_name: str | None = None, values: Any = None, initializer: Any = None,
    regularizer: Any = None, caching_device: Any = None, partitioner: Any = None, custom_getter: Any = None,
    reuse: Any = None, dtype: Any = None, use_resource: bool | None = None, constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:  # fmt: skip
    """Prefixes the names that `get_variable` takes. Inner scopes inherit `reuse` and the defaults.

    A `VariableScope` is entered as it is, wherever that happens. `default_name` gets a suffix if it has been used.
    """
    place = _state()[0]
    outer, opened = place.scope, None
    if name_or_scope is None:
        if default_name is None or reuse:
            raise (ValueError if reuse else TypeError)("A scope needs a name, or a `default_name` and no `reuse`.")
        names = itertools.chain([default_name], (f"{default_name}_{count}" for count in itertools.count(1)))
        name, label = next(name for name in names if not place.opened[outer.within(name)]), default_name
    elif isinstance(name_or_scope, str):
        name = label = name_or_scope
    elif isinstance(name_or_scope, VariableScope):
        label, opened = name_or_scope.name.rpartition("/")[2], place.opened.copy()
    else:
        raise TypeError(f"`name_or_scope` must be a string or a VariableScope, but is {name_or_scope!r}.")
    scope = copy.copy(outer if opened is None else name_or_scope)
    scope.reuse = reuse or scope.reuse
    given = initializer, regularizer, caching_device, partitioner, dtype, use_resource, constraint
    vars(scope).update({key: value for key, value in zip(_DEFAULTS, given) if value is not None})
    if custom_getter is not None:
        scope.custom_getter = _chained(custom_getter, scope.custom_getter)
    with ExitStack() as stack:
        if label and auxiliary_name_scope:
            stack.enter_context(name_scope(label))
        if opened is None:
            scope.name = outer.within(name)
            scope.original_name_scope = get_current_name_scope() and get_current_name_scope() + "/"
        place.scope = scope
        place.opened[scope.name] += 1
        try:
            yield scope
        finally:
            # Default names start again when a scope is entered again, which is what lets their variables be reused.
            kept = {key: count for key, count in place.opened.items() if not key.startswith(scope.name + "/")}
            place.scope, place.opened = outer, Counter(kept) if opened is None else opened


def get_variable(
    name: str, shape: Any = None, dtype: Any = None, initializer: Any = None, regularizer: Any = None,
    trainable: bool | None = None, collections: Any = None, caching_device: Any = None, partitioner: Any = None,
    validate_shape: bool = True, use_resource: bool | None = None, custom_getter: Any = None, constraint: Any = None,
    synchronization: Any = None, aggregation: Any = None,
) -> Any:  # fmt: skip
    """Makes the variable with this name in the current scope or, if the scope says `reuse`, finds it."""
    scope = get_variable_scope()
    if initializer is not None and not callable(initializer):
        initializer = convert_to_tensor(initializer, dtype_hint=dtype)
        if dtype is not None and initializer.dtype.base_dtype != dtype:
            raise ValueError(f"`dtype` is {dtype!r}, but the initializer is {initializer!r}.")
        dtype = initializer.dtype.base_dtype
    given = initializer, regularizer, caching_device, partitioner, dtype, use_resource, constraint
    arguments: dict[str, Any] = {
        key: getattr(scope, key) if value is None else value for key, value in zip(_DEFAULTS, given)
    }
    arguments |= {"name": scope.within(name), "shape": shape, "reuse": scope.reuse, "collections": collections}
    arguments |= {"validate_shape": validate_shape, "synchronization": synchronization, "aggregation": aggregation}
    arguments["trainable"] = getattr(synchronization, "name", "") != "ON_READ" if trainable is None else trainable
    getter = custom_getter or scope.custom_getter
    with absolute_names():
        return _find_or_make(**arguments) if getter is None else getter(getter=_find_or_make, **arguments)


def get_local_variable(name: str, *args: Any, collections: Any = None, **kwargs: Any) -> Any:
    """`get_variable` for a variable that is neither trained nor saved."""
    keys = [*(collections or ()), GraphKeys.LOCAL_VARIABLES]
    kwargs.update(collections=keys, trainable=False)
    return get_variable(name, *args, **kwargs)


def no_regularizer(_: Any) -> None:
    """A regularizer that overrides that of a scope with none."""


def _find_or_make(
    name: str, shape: Any = None, dtype: Any = dtypes.float32, initializer: Any = None, regularizer: Any = None,
    reuse: Any = None, partitioner: Any = None, **options: Any,
) -> Any:  # fmt: skip
    if partitioner is not None:
        raise NotImplementedError(f"Cannot make {name!r}: `partitioner` is not supported.")
    place, store = _state()
    if place.store is not None:
        store = place.store
    elif executing_eagerly():
        store, reuse = {}, AUTO_REUSE
    shape, dtype = TensorShape(shape), dtypes.as_dtype(dtype).base_dtype
    if name in store:
        if not reuse:
            raise ValueError(f"Variable {name} already exists. To share it, give the scope `reuse=True` or AUTO_REUSE.")
        if not shape.is_compatible_with(store[name].shape) or dtype is not store[name].dtype:
            raise ValueError(f"Cannot share {store[name]!r} as a variable of shape {shape} and dtype {dtype.name}.")
        return store[name]
    if reuse is True:
        raise ValueError(f"Variable {name} does not exist, but the scope has `reuse=True`. AUTO_REUSE would make it.")
    variable = store[name] = VariableV1(_first_value(name, shape, dtype, initializer), name=name, **options)
    graph = current.get().context
    if regularizer is not None and isinstance(graph, Graph):
        with home_graph().as_default(), name_scope(f"{name}/Regularizer/"):
            if (loss := regularizer(variable)) is not None:
                home_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _first_value(name: str, shape: TensorShape, dtype: dtypes.DType, initializer: Any) -> Any:
    if initializer is None:
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype is dtypes.string):
            raise ValueError(f"Variable {name} needs an initializer, since its dtype is {dtype.name}.")
        initializer = initializers.GlorotUniform() if dtype.is_floating else initializers.Zeros()
    if not callable(initializer):
        if shape.rank is not None:
            raise ValueError(f"The initializer of variable {name} is a value, so `shape` must not be given.")
        return initializer
    if isinstance(initializer, type):
        initializer = initializer()
    parameters = inspect.signature(initializer).parameters
    if shape.is_fully_defined():
        extra = {"partition_info": None} if "partition_info" in parameters else {}
        return lambda: initializer(shape.as_list(), dtype=dtype, **extra)
    if any(parameter.default is parameter.empty for parameter in parameters.values()):
        raise ValueError(f"The shape of the new variable {name} must be fully known, but is {shape}.")
    return initializer


class Template:
    """A function whose first call makes its variables, and whose later calls reuse them."""

    def __init__(self, name: str, func: Callable[..., Any], now: bool, unique_name: str | None, getter: Any) -> None:
        if name is None:
            raise ValueError("A template needs a name.")
        self.name, self.func = name, func
        self._new_scope = functools.partial(variable_scope, unique_name, name, custom_getter=getter)
        self._store: dict[str, Any] | None = {} if executing_eagerly() else None
        self._has_run = False
        self.variable_scope: Any = None
        if now:
            with self._new_scope(auxiliary_name_scope=False) as self.variable_scope:
                pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            if self._store is not None and _state()[0].store is None:
                stack.enter_context(storing_in(self._store))
            if self.variable_scope is None:
                self.variable_scope = stack.enter_context(self._new_scope())
            else:
                stack.enter_context(variable_scope(self.variable_scope, reuse=self._has_run))
            trained = len(home_graph().get_collection_ref(GraphKeys.TRAINABLE_VARIABLES))
            result = self.func(*args, **kwargs)
        added = home_graph().get_collection(GraphKeys.TRAINABLE_VARIABLES)[trained:]
        if self._has_run and added:
            raise ValueError(f"A later call of a template made {added}. Use `get_variable` rather than `Variable`.")
        self._has_run = True
        return result

    @property
    def variable_scope_name(self) -> str | None:
        return self.variable_scope and self.variable_scope.name + "/"

    @property
    def variables(self) -> list[Any]:
        if self._store is not None:
            return [self._store[name] for name in sorted(self._store)]
        return self.variable_scope.global_variables() + self.variable_scope.local_variables() if self._has_run else []

    @property
    def trainable_variables(self) -> list[Any]:
        return [variable for variable in self.variables if variable.trainable]

    @property
    def non_trainable_variables(self) -> list[Any]:
        return [variable for variable in self.variables if not variable.trainable]

    weights, global_variables, trainable_weights = variables, variables, trainable_variables


def make_template(
    name_: str, func_: Callable[..., Any], create_scope_now_: bool = False, unique_name_: str | None = None,
    custom_getter_: Any = None, **kwargs: Any,
) -> Template:  # fmt: skip
    """Wraps `func_` so that all its calls share the variables that it gets with `get_variable`."""
    function = functools.partial(func_, **kwargs) if kwargs else func_
    return Template(name_, function, create_scope_now_, unique_name_, custom_getter_)
