"""Random Python programs behave the same converted: on Python values, and on tensors."""

import linecache
import os
import random

import pytest

import rillet as tf

SCALE = int(os.environ.get("PROGRAMS", "1"))
VARIABLES = ["a", "b", "c", "box.x", "table['k']"]


class Box:
    x = 0


class Writer:
    """Writes a function of three integers. With `wild`, it also does what only Python values allow."""

    def __init__(self, seed, wild):
        self.random, self.wild, self.count = random.Random(seed), wild, 0
        self.pick = self.random.choice

    def number(self, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            return self.pick([*VARIABLES, str(self.random.randint(0, 4))])
        x, y = self.number(depth - 1), self.number(depth - 1)
        forms = [
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y} % 7)",
            f"min({x}, {y})",
            f"abs({x})",
            f"combine({x}, {y})",
        ]
        forms += [f"({x} if {self.test(depth - 1)} else {y})", f"({x} or {y})", f"({x} and {y})"]
        if self.wild:
            forms += [f"note({x})", f"({x} // {y})", f"(c := {x})", f"(lambda: {x})()", "len(locals())"]
            forms += [f"sum(q for q in range(3) if q < {x} or q > 1)"]
        return self.pick(forms)

    def test(self, depth=2):
        x, y, z = (self.number(max(depth - 1, 0)) for _ in range(3))
        forms = [f"{x} < {y}", f"{x} % 2 == 0", f"{x} <= {y} < {z}", x, *[f"Loud({x}, note)"] * self.wild]
        if depth:
            p, q = self.test(depth - 1), self.test(depth - 1)
            forms += [f"({p} and {q})", f"({p} or {q})", f"(not {p})"]
        return self.pick(forms)

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        if self.random.random() < 0.3:
            lines.append(self.pick([f"return {self.number(1)}", *["break", "continue"] * in_loop]))
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        target, self.count = self.pick(VARIABLES), self.count + 1
        name = f"n{self.count}"
        kind = self.pick(["set", *["if", "if", "for", "while", "finally", *["wild"] * 2 * self.wild] * bool(depth)])

        def block(loop=in_loop):
            return self.block(depth - 1, loop)

        def orelse():
            return ["else:", *block()] if self.random.random() < 0.4 else []

        if kind == "set":
            return self.pick([[f"{target} = {self.number()}"], [f"{name} = {self.number()}", f"{target} += {name}"]])
        if kind == "if":
            return [f"if {self.test()}:", *block(), *orelse()]
        if kind == "for":
            source = self.pick([f"range({self.number(1)} % 4)", "(1, 2)", "rows", f"range(3, {target} % 3, -2)"])
            head = self.pick([f"for {name} in {source}:", f"for {name}, _ in enumerate({source}):"])
            return [head, f"    {target} += {name}", *block(True), *orelse()]
        if kind == "while":
            head = self.pick(
                [
                    [f"while {name} < 3 and {self.test(1)}:", f"    {name} += 1"],
                    [f"while ({name} := {name} + 1) < {self.number(0)} % 3:"],
                    ["while True:", f"    {name} += 1", f"    if {name} > 2:", "        break"],
                ]
            )
            return [f"{name} = 0", *head, *block(True), *orelse()]
        if kind == "finally":
            return ["try:", *block(), "finally:", "    box.x += 1"]
        return self.pick(
            [
                ["try:", *block(), "except (ZeroDivisionError, NameError):", *block(), *orelse(), "finally:", *block()],
                ["with Loud(0, note):", *block()],
                [
                    f"match {self.number()}:",
                    "    case 0:",
                    *["    " + x for x in block()],
                    "    case b if b > 1:",
                    "        pass",
                ],
                [f"del {self.pick('abc')}"],
                [f"assert {self.test()}, note(9)"],
                [f"def {name}():", "    nonlocal a", *self.block(depth - 1, False), f"note({name}())"],
                [f"def {name}():", "    yield 1", *self.block(depth - 1, False), f"note(list({name}()))"],
            ]
        )

    def program(self):
        body = [line for _ in range(2) for line in self.statement(3 if self.wild else 2, False)]
        lines = [
            "def inner(a, b, c, box, table, rows, note):",
            *[f"    {line}" for line in body],
            "    return a + 2 * b + 3 * c",
        ]
        return "\n".join(lines) + "\n"


class Loud:
    def __init__(self, value, note):
        self.value, self.note = value, note

    def __bool__(self):
        return bool(self.note(self.value))

    def __enter__(self):
        self.note("enter")

    def __exit__(self, kind, *_):
        self.note(kind)


def combine(x, y):
    if x > y:
        return x - y
    return y + 1


def load(source, seed):
    filename = f"<program {seed}>"
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    namespace = {"combine": combine, "Loud": Loud, "__name__": "program"}
    exec(compile(source, filename, "exec"), namespace)

    def program(a, b, c, rows, note=None):
        box, table = Box(), {"k": 1}
        return namespace["inner"](a, b, c, box, table, rows, note), box.x, table["k"]

    return program


def observed(program, arguments):
    notes = []
    try:
        return program(*arguments, [2, 0, 1], lambda value: notes.append(value) or value), notes
    except (ArithmeticError, NameError, AssertionError) as error:
        traceback = error.__traceback__
        while traceback.tb_next:
            traceback = traceback.tb_next
        # Python 3.11 can put the read of an unbound local on the line before.
        return type(error), isinstance(error, NameError) or traceback.tb_lineno, notes


def inputs(seed):
    generator = random.Random(seed)
    return [[generator.randint(-2, 5) for _ in range(3)] for _ in range(8)]


@pytest.mark.parametrize("seed", range(60 * SCALE))
def test_python_values_keep_their_meaning(seed):
    source = Writer(seed, wild=True).program()
    program = load(source, seed)
    for arguments in inputs(seed):
        with tf.Graph().as_default():
            converted = observed(tf.autograph.to_graph(program), arguments)
        assert converted == observed(program, arguments), source


@pytest.mark.parametrize("seed", range(20 * SCALE))
def test_tensors_give_what_python_values_give(seed):
    source = Writer(seed, wild=False).program()
    program = load(source, seed)
    traced = tf.function(program)
    for arguments in inputs(seed):
        result = traced(*map(tf.constant, arguments), tf.constant([2, 0, 1]))
        assert tuple(map(int, result)) == program(*arguments, [2, 0, 1]), source
