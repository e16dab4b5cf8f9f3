"""The commonest ops on small eager tensors as generated CPython functions, for programs that use them often.

In Python, such an op is mostly overhead. These give the same bits as NumPy, since each is one rounded operation, and
decline every call that is not of the plainest kind.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rillet._src.backends.cpu import entry, target
from rillet._src.backends.cpu.machine import ARRAY_DATA, ARRAY_DIMS, Function
from rillet._src.backends.llvm.builder import Val, module
from rillet._src.core import dtypes
from rillet._src.core.cell import Cell
from rillet._src.core.context import PLAIN, current
from rillet._src.core.elementwise import LARGE, NATIVE
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import EagerTensor, Operand
from rillet._src.ops.variable import Variable

# Those of one input ignore their second.
_KERNELS: dict[str, Callable[[Val, Val], Val]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": operator.truediv,
    "Neg": lambda x, _: -x,
    "Sqrt": lambda x, _: x.builder.intrinsic("sqrt", x),
    "Relu": lambda x, _: (x <= 0.0).select(0.0, x),
    "ReluGrad": lambda x, y: (y > 0.0).select(x, 0.0),
}
_OPERATORS = {"add": "AddV2", "sub": "Sub", "mul": "Mul", "truediv": "RealDiv"}
_METHODS = [prefix + name for name in _OPERATORS for prefix in ("", "r")]
_ONE_ARGUMENT = 0x8
_OBJECT_TYPE = object.__basicsize__ // 8 - 1
_ARRAY_RANK, _ARRAY_DESCRIPTOR = ARRAY_DATA + 1, ARRAY_DATA + 5
_NEW_FROM_DESCRIPTOR = 94  # Its place in NumPy's C API.
_PYTHON_FUNCTIONS = [
    "PyContextVar_Get", "PyFloat_AsDouble", "PyObject_GetAttr", "PyObject_Vectorcall",
    "PyType_GenericAlloc", "Py_DecRef", "Py_IncRef", "PyLong_AsLongLongAndOverflow",
]  # fmt: skip

# The objects that the code needs. It finds their addresses in a table, so that it can be cached.
_OBJECTS: dict[str, Any] = {
    "scope": current, "plain": PLAIN, "tensor": EagerTensor, "variable": Variable, "cell": Cell, "float": float,
    "int": int,
    "array": np.ndarray, "false": False, "_cell": "_cell", "dtype": dtypes.float32, "descriptor": dtypes.float32.numpy,
    "none": None, **dict.fromkeys(_METHODS),
}  # fmt: skip
_table = (ctypes.c_void_p * (len(_OBJECTS) + 1))()


def _slot(instance: Any, name: str) -> int:
    """Which word of an object holds one of its `__slots__`."""
    marker = object()
    setattr(instance, name, marker)
    return list((ctypes.c_void_p * (type(instance).__basicsize__ // 8)).from_address(id(instance))).index(id(marker))


class _Operand(NamedTuple):
    array: Val  # Null for a Python float.
    data: Val
    rank: Val
    size: Val


class _Method(Function):
    def known(self, name: str) -> Val:
        return self.get(Val(self, "@rillet_objects", "ptr"), [*_OBJECTS, "new"].index(name), "ptr")

    def is_a(self, item: Val, kind: str) -> Val:
        return self.get(item, _OBJECT_TYPE, "ptr").equals(self.known(kind))

    def unless(self, condition: Val) -> None:
        with self.when(~condition):
            self.jump("declined")

    def operand(self, item: Val, lanes: int) -> _Operand:
        """A float32 array in row-major order, or a number. A scalar's data is a whole vector of it."""
        array, spread = self.variable(self.constant(0, "ptr")), self.stack("float", lanes)
        with self.when(self.is_a(item, "tensor")):
            self.store(array, self.get(item, _slot(object.__new__(EagerTensor), "array"), "ptr"))
        with self.when(self.is_a(item, "variable")):
            cell, sample = (
                self.call("PyObject_GetAttr", "ptr", item, self.known("_cell")),
                Cell(dtypes.float32, TensorShape(()), ""),
            )
            with self.when(cell.equals(0)):
                self.leave(cell)
            self.call("Py_DecRef", "", cell)
            # Another thread may be writing a private buffer, so reading that takes the lock.
            self.unless(self.is_a(cell, "cell"))
            self.unless(self.get(cell, _slot(sample, "_private"), "ptr").equals(self.known("false")))
            self.store(array, self.get(cell, _slot(sample, "array"), "ptr"))
        found, rank, size = self.load(array, "ptr"), self.variable(0), self.variable(1)
        data = self.variable(spread)
        with self.when(found.equals(0)):
            with self.when(~self.is_a(item, "float")):
                self.unless(self.is_a(item, "int"))
                whole = self.call("PyLong_AsLongLongAndOverflow", "i64", item, size)
                self.unless(self.get(size, 0, "i32").equals(0) & self.compare("ult", whole + 2**24, 2**25))
                self.store(size, 1)
            self.store(spread, self.splat(self.call("PyFloat_AsDouble", "double", item).to("fptrunc", "float"), lanes))
        with self.when(found.differs(0)):
            self.unless(self.is_a(found, "array"))
            self.unless(
                self.get(found, _ARRAY_DESCRIPTOR, "ptr").equals(self.known("descriptor")) & self.is_plain(found)
            )
            self.store(rank, self.get(found, _ARRAY_RANK, "i32").to("sext", "i64"))
            with self.loop(0, self.get(rank), maybe_empty=True) as axis:
                self.store(size, self.get(size) * self.get(self.get(found, ARRAY_DIMS, "ptr"), axis.index))
            self.store(data, self.get(found, ARRAY_DATA, "ptr"))
            with self.when(self.get(rank).equals(0)):
                self.store(spread, self.splat(self.load(self.load(data, "ptr"), "float"), lanes))
                self.store(data, spread)
        return _Operand(found, self.load(data, "ptr"), self.get(rank), self.get(size))


def _method(f: _Method, name: str) -> str:
    """`__name__` of tensors and variables, which passes what the kernel declines to the Python method."""
    scope, both, null = f.stack("ptr"), f.stack("ptr", 2), f.constant(0, "ptr")

    def arguments(step: int) -> Val:
        for position, item in enumerate(f.arguments[::step]):
            f.store(f.word(both, position), item)
        return both

    f.call("PyContextVar_Get", "i32", f.known("scope"), null, scope)
    f.call("Py_DecRef", "", f.load(scope, "ptr"))
    with f.when(f.load(scope, "ptr").equals(f.known("plain"))):
        op, step = (_OPERATORS[name], 1) if name in _OPERATORS else (_OPERATORS[name[1:]], -1)
        result = f.own(f"rillet_{op}", "ptr", null, arguments(step), 2)
        with f.when(result.differs(f.known("none"))):
            f.leave(result)
        f.call("Py_DecRef", "", result)
    return f.finish(f.call("PyObject_Vectorcall", "ptr", f.known(name), arguments(1), f.constant(2), null))


def _kernel(f: _Method, name: str, lanes: int) -> str:
    """A fast-call function of two operands, which gives a tensor, or `None` if it declines."""
    x, y = (f.operand(f.get(f.arguments[1], position, "ptr"), lanes) for position in (0, 1))
    x_is_full = (x.rank > y.rank) | (x.rank.equals(y.rank) & x.array.differs(0))
    full, part = (_Operand(*(x_is_full.select(a, b) for a, b in zip(*pair))) for pair in ((x, y), (y, x)))
    f.unless((full.size > 0) & (full.size < LARGE))
    # Only a shape that ends the other one is broadcast.
    dims = f.get(full.array, ARRAY_DIMS, "ptr")
    with f.loop(0, part.rank, maybe_empty=True) as axis:
        f.unless(
            f.get(f.get(part.array, ARRAY_DIMS, "ptr"), axis.index).equals(
                f.get(dims, full.rank - part.rank + axis.index)
            )
        )
    for item in f.known("descriptor"), x.array, y.array:  # Allocating may run finalizers, which may assign variables.
        f.call("Py_IncRef", "", item)
    null, no_flags = f.constant(0, "ptr"), f.constant(0, "i32")
    array = f.call(
        f.known("new"),
        "ptr",
        f.known("array"),
        f.known("descriptor"),
        full.rank.to("trunc", "i32"),
        dims,
        null,
        null,
        no_flags,
        null,
    )
    with f.when(array.differs(0)):
        out, length = f.get(array, ARRAY_DATA, "ptr"), part.rank.equals(0).select(full.size, part.size)
        with f.loop(0, full.size, length) as row, f.loop(0, length, lanes) as column:
            mask = f.vector(range(lanes), "i32") < (length - column.index).to("trunc", "i32")
            positions = [
                z.rank.equals(0).select(0, z.rank.equals(full.rank).select(row.index, 0) + column.index) for z in (x, y)
            ]
            a, b = (f.load(f.address(z.data, "float", at), "float", lanes, mask) for z, at in zip((x, y), positions))
            f.store(f.address(out, "float", row.index + column.index), _KERNELS[name](a, b), mask)
    for operand in x, y:
        f.call("Py_DecRef", "", operand.array)
    with f.when(array.equals(0)):
        f.leave(null)
    tensor = f.call("PyType_GenericAlloc", "ptr", f.known("tensor"), f.constant(0))
    with f.when(tensor.equals(0)):
        f.call("Py_DecRef", "", array)
        f.leave(null)
    f.call("Py_IncRef", "", f.known("dtype"))
    for slot, item in ("array", array), ("dtype", f.known("dtype")):
        f.store(f.word(tensor, _slot(object.__new__(EagerTensor), slot)), item)
    f.leave(tensor)
    f.resume("declined")
    f.call("Py_IncRef", "", f.known("none"))
    return f.finish(f.known("none"))


def _generate(host: target.Target) -> str:
    declarations, lanes = {"@rillet_objects = external global ptr"}, host.vector_bits // 32
    kernels = [_kernel(_Method(f"rillet_{x}", "ptr", ["ptr", "ptr", "i64"], declarations), x, lanes) for x in _KERNELS]
    methods = [_method(_Method(f"rillet_{x}", "ptr", ["ptr"] * 2, declarations), x) for x in _METHODS]
    return module(kernels + methods, declarations, host.attributes)


@functools.cache
def _library() -> target.Library:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    api = get_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    _table[:] = [*map(id, _OBJECTS.values()), ctypes.cast(api, ctypes.POINTER(ctypes.c_void_p))[_NEW_FROM_DESCRIPTOR]]
    target.provide("rillet_objects", ctypes.addressof(_table))
    entry.keep_for_ever(_table, _OBJECTS)
    library = entry.fixed_library("operators", _generate, _PYTHON_FUNCTIONS)
    NATIVE.update({name: entry.as_builtin(library, f"rillet_{name}", None) for name in _KERNELS})
    return library


def native_method(name: str, general: Callable[..., Any]) -> Any:
    """The method `__name__` of tensors and variables."""
    if name not in _METHODS:
        return general
    address = _library().address(f"rillet_{name}")
    _OBJECTS[name], _table[list(_OBJECTS).index(name)] = general, id(general)
    definition = entry.MethodDefinition(f"__{name}__".encode(), address, _ONE_ARGUMENT, None)
    entry.keep_for_ever(definition, general)
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)
    return create(("PyDescr_NewMethod", ctypes.pythonapi))(Operand, ctypes.addressof(definition))
