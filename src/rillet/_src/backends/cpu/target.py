"""The processor that code is generated for, and LLVM's part in making and loading that code."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.sharing import hold_during_forks

hold_during_forks(llvm.ffi.lib._lock._lock)  # Every call into LLVM holds it.


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512vl") else 256 if self.has("avx2") else 128

    def lanes(self, dtype: DType) -> int:
        return self.vector_bits // (8 * dtype.size)

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bits < 512 else 32

    @property
    def masks_are_free(self) -> bool:
        return self.vector_bits == 512

    @property
    def dtypes(self) -> frozenset[DType]:
        """What native code can hold."""
        lacking = {dtypes.float16} if self.is_x86 and not self.has("f16c") else set()
        return frozenset({*dtypes.REALS, dtypes.bool_} - lacking)

    @property
    def attributes(self) -> str:
        return f'"prefer-vector-width"="{self.vector_bits}" "min-legal-vector-width"="{self.vector_bits}"'


AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")
ARM64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")


@functools.cache
def host() -> Target:
    """This processor. `RILLET_CPU=avx2` leaves AVX-512 unused."""
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    chosen = os.environ.get("RILLET_CPU", "")
    if chosen and (chosen != "avx2" or not target.has("avx2")):
        raise ValueError(f"RILLET_CPU is {chosen!r}, but can only be 'avx2', on a processor that has AVX2.")
    return AVX2._replace(triple=target.triple) if chosen else target


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


_idle_machines: dict[Target, list[Any]] = {}
_MOST_ASSEMBLERS = 8  # Each holds some megabytes.
_KEEPS_TOGETHER = sys.platform == "linux"
# The loader reserves an object's memory in advance, but forgets its table of outside functions. It does count this,
# which it then never loads.
_ROOM = """
@loader.room = private global [4096 x i8] zeroinitializer, section ".bss.room"
@llvm.used = appending global [1 x ptr] [ptr @loader.room], section "llvm.metadata"
"""


@contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """One that no other thread is using."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


def _emit_beside_others(machine: Any, module: Any) -> bytes:
    """`emit_object` without llvmlite's lock, which LLVM does not need when a thread has its own context and machine."""
    library = llvm.ffi.lib
    emit = getattr(getattr(library, "LLVMPY_TargetMachineEmitToMemory", None), "_cfn", None)
    if emit is None:
        return machine.emit_object(module)
    with llvm.ffi.OutputString() as error:
        if not (buffer := emit(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assemble(ir: str, target: Target, optimise: bool = False, emit: Any = llvm.TargetMachine.emit_object) -> bytes:
    """An object file. Kernels are already vector code, so they take no optimisation passes."""
    with (
        _machine(target) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(ir + _ROOM * _KEEPS_TOGETHER, context) as module,
    ):
        module.triple = target.triple
        if optimise:
            module.data_layout = str(machine.target_data)
            options = llvm.create_pipeline_tuning_options(2)
            options.loop_unrolling = options.loop_interleaving = False
            with options, llvm.create_pass_builder(machine, options) as passes:
                passes.getModulePassManager().run(module, passes)
        return emit(machine, module)


def assemble_all(modules: Sequence[str], target: Target, threads: int) -> list[bytes]:
    """`assemble`, on several threads. The caller must hold a lock that forks wait for."""
    waiting = sorted(range(len(modules)), key=lambda number: len(modules[number]))
    objects: dict[int, bytes] = {}

    def work() -> None:
        with suppress(IndexError, RuntimeError):  # The caller meets the error again below.
            while True:
                number = waiting.pop()
                objects[number] = assemble(modules[number], target, emit=_emit_beside_others)

    helpers = []
    try:
        with suppress(RuntimeError):  # No thread can start while Python exits.
            for _ in range(min(threads, len(modules) // 2, _MOST_ASSEMBLERS) - 1):
                helper = threading.Thread(target=work, name="rillet-llvm")
                helper.start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return [objects.get(number) or assemble(ir, target) for number, ir in enumerate(modules)]


def provide(name: str, address: int | None = None) -> None:
    """Lets generated code link to a symbol, which by default is one of CPython's."""
    llvm.add_symbol(name, address or ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)


class Library:
    """Object files, loaded. Dropping this frees their code."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        # llvmlite's memory manager keeps an object's sections together. LLVM's own may put them on either side of a
        # huge mapping, such as Ray's object store, and then aborts since 32-bit offsets do not reach.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), _new_machine(host()), use_lmm=_KEEPS_TOGETHER or None
        )
        for data in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        address = self._engine.get_function_address(name)
        assert address, f"{name} did not link"
        return address
