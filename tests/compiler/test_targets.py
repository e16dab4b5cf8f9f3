"""Code for processors other than this one: AVX2 runs here, and ARM64 under qemu."""

import dataclasses
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import assert_close, check_compiled, floats, ints
from reference import on_numpy

import rillet as tf
from rillet._src.backends.cpu import codegen, machine, target
from rillet._src.backends.cpu.images import LinkedRoutine
from rillet._src.compiler import cache
from rillet._src.compiler.lowering import LOWERINGS
from rillet._src.compiler.staging import next_stage
from rillet._src.core.specs import UNKNOWN, Spec
from rillet._src.graph.function import trace
from rillet._src.runtime import stages


@pytest.mark.skipif(not target.host().has("avx512vl"), reason="the other tests already use this processor's only width")
def test_avx2():
    names = "fusion", "contractions", "winograd", "loops", "functions"
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(
        command, env={**os.environ, "RILLET_CPU": "avx2", "PROGRAMS": "6"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


def as_executable(image, sizes, arrays, folder):
    """Links an image, its data and the table's interpreter into a static program that prints its one result."""
    data, lines = [], []

    def blob(content):
        escaped = "\\" + content.hex("\\")
        data.append(f'@d{len(data)} = global [{len(content)} x i8] c"{escaped}", align 64')
        return f"@d{len(data) - 1}"

    def put(base, at, pointer):
        lines.append(f"store ptr {pointer}, ptr getelementptr (i64, ptr {base}, i64 {at})")

    class NoLibrary:
        address = staticmethod(lambda name: 0)

    layouts = [LinkedRoutine(routine, NoLibrary).lay_out(sizes) for routine in (image.prepare, image.main)]
    [result] = image.results
    shape = [layouts[1].values[number] for number in result.shape]
    length = int(np.prod(shape)) * result.dtype.size
    contents = {
        "input": lambda key: arrays[key].tobytes(),
        "constant": lambda key: key.tobytes(),
        "prepared": lambda key: bytes(key[0] * key[1].size),
        "output": lambda key: bytes(length),
    }
    places = [blob(contents[place.kind](place.key)) for place in image.places]
    pool = blob(np.eye(1, machine.pool_words(1), dtype=np.int64).tobytes())
    for routine, layout in zip((image.prepare, image.main), layouts):
        table, slots = blob(layout.table.tobytes()), blob(bytes(8 + 8 * len(routine.places)))
        for at, name in routine.kernels:
            put(table, at, f"@{name}")
        for at, pointer in enumerate([blob(bytes(layout.arena + 1)), *(places[n] for n in routine.places)]):
            put(slots, at, pointer)
        lines.append(f"call i64 @interpret(ptr {pool}, ptr {table}, ptr {slots}, ptr null)")
    [output] = [name for name, place in zip(places, image.places) if place.kind == "output"]
    for number, args in (64, f"i64 1, ptr {output}, i64 {length}"), (93, "i64 0, ptr null, i64 0"):
        lines.append(f"call void @syscall({args}, i64 {number})")
    start = "\n".join([*data, *(f"declare void @{name}()" for name in [*image.objects, "interpret", "syscall"])])
    start += "\n@heap = global [4194304 x i8] zeroinitializer\ndefine ptr @malloc(i64 %size) {\nret ptr @heap\n}"
    start += "\ndefine void @free(ptr %memory) {\nret void\n}"
    start += "\ndefine void @_start() {\n" + "\n".join(lines) + "\nunreachable\n}"
    objects = [
        *image.objects.values(),
        *(target.assemble(ir, target.ARM64) for ir in (machine.generate(target.ARM64), start)),
    ]
    for number, code in enumerate(objects):
        (folder / f"{number}.o").write_bytes(code)
    system = b".global syscall\nsyscall: mov x8, x3\nsvc 0\nret\n"
    subprocess.run(["aarch64-linux-gnu-as", "-o", folder / "system.o"], input=system, check=True)
    absent = [f"--defsym={name}=_start" for name in machine.PYTHON_FUNCTIONS]
    subprocess.run(["aarch64-linux-gnu-ld", "-o", folder / "program", *absent, *folder.glob("*.o")], check=True)
    return folder / "program", shape, result.dtype


W, FILTER = floats(21, 37), floats(3, 3, 32, 32) * 0.1
SAMPLES = {
    "dense": (lambda x: tf.nn.softmax(tf.tanh(x @ W) @ W.T), floats(13, 21)),
    "convolution": (
        lambda x: tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, FILTER, 1, "SAME")), 2, 2, "SAME"),
        floats(2, 11, 13, 32),
    ),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, floats(3, 3, 32, 1), [1, 2, 2, 1], "SAME"), floats(2, 7, 9, 32)),
    "loop": (lambda x: tf.scan(lambda state, row: tf.sigmoid(state + row), tf.transpose(x), x[:, 0]), floats(9, 19)),
    "integers": (lambda x: tf.gather(x // 3, tf.argmax(x, 0)), ints(7, 5, low=-50, high=50)),
    "half": (lambda x: tf.math.erf(x) * tf.exp(x), floats(33, dtype="float16")),
}


@pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-ld"])), reason="needs qemu-user and ARM binutils"
)
@pytest.mark.parametrize("name", SAMPLES)
def test_arm64(name, tmp_path):
    function, x = SAMPLES[name]
    traced = trace(lambda x: [function(x)], [Spec(tf.as_dtype(x.dtype), [UNKNOWN, *x.shape[1:]])], name)
    stage = next_stage(stages.segment_of(traced), {0: x}, target.ARM64.dtypes)
    image = codegen.generate(stage.program, target.ARM64)
    program, shape, dtype = as_executable(image, stage.requirements.match({0: x}), [x], tmp_path)
    printed = subprocess.run(["qemu-aarch64", program], capture_output=True, check=True, timeout=60).stdout
    assert_close(np.frombuffer(printed, dtype.numpy).reshape(shape), on_numpy(function, x))


def test_every_core_op_compiles_for_arm64(monkeypatch):
    compile_for_host, kernels = stages._compile, set()

    def compile_for_both(segment, registers):
        program = next_stage(segment, registers, target.ARM64.dtypes).program
        kernels.update(codegen.generate(program, target.ARM64).objects if program else ())
        return compile_for_host(segment, registers)

    monkeypatch.setattr(stages, "_compile", compile_for_both)
    with cache.turned_off():
        for path in sorted(Path(__file__).parents[1].glob("ops/records_*.py")):
            for record in runpy.run_path(str(path))["RECORDS"]:
                if record.name in LOWERINGS:
                    check_compiled(dataclasses.replace(record, calls=record.calls[:2]))
    assert len(kernels) > len(LOWERINGS)


def test_threads_assemble_what_one_would():
    modules = [f"define i64 @f{n}(i64 %x) {{\n%y = udiv i64 %x, {n}\nret i64 %y\n}}" for n in range(1, 40)]
    assert target.assemble_all(modules, target.host(), 4) == [target.assemble(ir, target.host()) for ir in modules]
    with pytest.raises(RuntimeError, match="undefined value"):
        target.assemble_all([*modules, "define i64 @g() {\nret i64 %y\n}"], target.host(), 4)
