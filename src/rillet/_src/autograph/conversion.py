"""Decides which callables are converted, and converts them."""

from __future__ import annotations

import functools
import inspect
import logging
import os
import re
import sys
import traceback
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from rillet._src.autodiff.batching import vectorized_map
from rillet._src.autodiff.custom import custom_gradient
from rillet._src.autograph import rewriting, sources, state
from rillet._src.autograph.overloads import OVERLOADS
from rillet._src.autograph.sites import Scope, with_code
from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import OperatorNotAllowedInGraphError
from rillet._src.core.scoped import setting
from rillet._src.graph import control_flow, folds

# Packages that never branch on tensors in Python. Others, such as libraries of models, are converted.
_LIBRARIES = frozenset([
    "tensorflow", "keras", "tf_keras", "numpy", "scipy", "pandas", "matplotlib", "PIL", "h5py", "google",
    "absl", "attr", "six", "wrapt", "tree", "optree", "tqdm", "rich", "fsspec", "ml_dtypes", "pytest", "_pytest",
    "hypothesis", "IPython", "ipykernel", "debugpy", "typing_extensions",
])  # fmt: skip
_STANDARD_LIBRARY = os.path.dirname(os.__file__), "<frozen "
_log = logging.getLogger("rillet.autograph")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Library functions whose arguments are the user's functions.
HIGHER_ORDER: set[Any] = {
    control_flow.cond, control_flow.while_loop, control_flow.case, control_flow.switch_case,
    folds.map_fn, folds.scan, folds.foldl, folds.foldr, vectorized_map,
}  # fmt: skip
# By the id of a code object, since code from different files can be equal: its conversion, or why it has none.
_converted: dict[int, CodeType | str] = {}
_requested: weakref.WeakSet[FunctionType] = weakref.WeakSet()


def request(function: Any) -> None:
    """Has a function converted even if it is in one of the libraries, since it was given to `tf.function` itself."""
    if type(function) is FunctionType and "__wrapped__" not in vars(function):
        _requested.add(function)


def _is_library(function: FunctionType) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and function.__code__.co_filename.startswith(_STANDARD_LIBRARY)
    return is_standard or package == "rillet" or (package in _LIBRARIES and function not in _requested)


def _convert_code(function: FunctionType) -> CodeType | str:
    code = function.__code__
    if code.co_flags & _ASYNC:
        return "it is asynchronous"
    try:
        node, class_name = sources.definition_of(code, function.__globals__)
        converted = rewriting.compile_function(Scope(node, class_name, code, code.co_qualname))
    except sources.NoSourceError as error:
        return str(error)
    except (SyntaxError, RecursionError) as error:  # Conversion can exceed Python's limits on nesting.
        return f"of this error: {error}"
    if not set(converted.co_freevars) <= set(code.co_freevars):
        return "its code is not what its source says"
    return converted.replace(co_flags=converted.co_flags | code.co_flags & inspect.CO_ITERABLE_COROUTINE)


def _like(function: FunctionType, new: FunctionType) -> FunctionType:
    new.__defaults__, new.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return new


def _convert_function(function: FunctionType) -> Callable[..., Any]:
    code = function.__code__
    if rewriting.is_converted(code) or code.co_qualname == "do_not_convert.<locals>.unconverted":
        return function
    if _is_library(function):
        return _convert_wrapper(function)
    converted = _converted.get(id(code))
    if converted is None:
        converted = _converted[id(code)] = _convert_code(function)
        outcome = f"not converted, because {converted}" if isinstance(converted, str) else "converted"
        _log.info("%s is %s.", code.co_qualname, outcome)
        weakref.finalize(code, _converted.pop, id(code), None).atexit = False
    return function if isinstance(converted, str) else _like(function, with_code(function, converted))


def _convert_wrapper(function: FunctionType) -> Callable[..., Any]:
    """A library's function. If it is a decorator's wrapper, a copy that calls the converted form of what it wraps."""
    if function in HIGHER_ORDER:
        return functools.partial(_call_with_converted, function)
    inner = function.__dict__.get("__wrapped__")
    if inner is None or not function.__closure__ or (converted := convert(inner)) is inner:
        return function
    holds_inner = (state.Place(cell, "cell_contents", "", False).get() is inner for cell in function.__closure__)
    cells = tuple(CellType(converted) if holds else cell for cell, holds in zip(function.__closure__, holds_inner))
    return _like(function, FunctionType(function.__code__, function.__globals__, None, None, cells))


def _call_with_converted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def converted(argument: Any) -> Any:
        holds_functions = type(argument) in (list, tuple, dict) and any(map(callable, nest.flatten(argument)))
        return nest.map_structure(convert, argument) if holds_functions else convert(argument)

    return function(*map(converted, args), **{name: converted(value) for name, value in kwargs.items()})


def convert(entity: Any) -> Any:
    """A callable that does what `entity` does, with control flow on tensors. Anything else comes back as it is."""
    kind = type(entity)
    if kind is FunctionType:
        return _convert_function(entity)
    if kind is MethodType:
        function = convert(entity.__func__)
        return entity if function is entity.__func__ else MethodType(function, entity.__self__)
    if kind is functools.partial:
        function = convert(entity.func)
        return entity if function is entity.func else functools.partial(function, *entity.args, **entity.keywords)
    if kind is custom_gradient:
        return custom_gradient(convert(entity.__wrapped__))
    call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    if type(call) is FunctionType and (function := _convert_function(call)) is not call:
        return MethodType(function, entity)
    return entity


def callee(entity: Any) -> Any:
    """What converted code calls in the place of `entity`."""
    return entity if executing_eagerly() else OVERLOADS.get(id(entity)) or convert(entity)


def call_converted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the converted form of `function`, and explains the errors that come of conversion."""
    reasons: dict[str, Exception] = {}
    try:
        with setting(state.lost, reasons):
            return convert(function)(*args, **kwargs)
    except NameError as error:
        name = re.search(r"'(\w+)'", str(error))
        if name is None or name[1] not in reasons:
            raise
        raise reasons[name[1]].with_traceback(error.__traceback__) from None
    except OperatorNotAllowedInGraphError as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if isinstance(reason := _converted.get(id(frame.f_code)), str):
                error.add_note(f"The control flow of `{frame.f_code.co_name}` was not converted, because {reason}.")
        raise


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Makes a function, and those that it calls, run as plain Python in traces."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return unconverted


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 1, logs which functions are converted, and why others are not."""
    _log.setLevel(logging.INFO if level > 0 else logging.WARNING)
    _log.handlers[:] = [logging.StreamHandler(sys.stdout if alsologtostdout else sys.stderr)] * (level > 0)


def to_graph(entity: Callable[..., Any], recursive: bool = True, experimental_optional_features: Any = None) -> Any:
    """`entity`, with its control flow converted, for use in any graph."""
    if not recursive or experimental_optional_features:
        raise NotImplementedError("to_graph: `recursive=False` and `experimental_optional_features` are not supported.")
    if not callable(entity):
        raise ValueError(f"`entity` must be callable, but is {entity!r}.")

    @functools.wraps(entity)
    def converted(*args: Any, **kwargs: Any) -> Any:
        return call_converted(entity, *args, **kwargs)

    return converted
