"""Runs the harness over every record. `RECORDS=basic,linalg` limits it to those files."""

import inspect
import os
import runpy
from pathlib import Path

import harness
import pytest

from rillet._src.ops import catalog

CHOSEN = os.environ.get("RECORDS")
FILES = [
    path for name in (CHOSEN or "*").split(",") for path in sorted(Path(__file__).parent.glob(f"records_{name}.py"))
]
MODULES = [runpy.run_path(str(path)) for path in FILES]
RECORDS = [record for module in MODULES for record in module["RECORDS"]]
# Ops that only make sense in a graph or a file, each with the test file that checks it against TensorFlow.
ELSEWHERE = {name: path for module in MODULES for name, path in module.get("TESTED_ELSEWHERE", {}).items()}


def over(records):
    return pytest.mark.parametrize("record", records, ids=[record.name for record in records])


@over(RECORDS)
def test_value(record, tensorflow):
    harness.check_values(record, tensorflow)


@over(RECORDS)
def test_compiled(record):
    harness.check_compiled(record)


@over([record for record in RECORDS if harness.differentiable_calls(record)])
def test_gradient(record):
    harness.check_gradient(record)


@over([record for record in RECORDS if record.bad])
def test_refusal(record):
    harness.check_refusals(record)


@pytest.mark.skipif(bool(CHOSEN), reason="needs every record")
def test_every_op_has_a_record():
    tested = {record.name for record in RECORDS} | set(ELSEWHERE)
    assert [name for name in catalog.everything() if name not in tested and not name.startswith("_")] == []
    assert all((Path(__file__).parents[1] / path).exists() for path in ELSEWHERE.values())


@pytest.mark.parametrize("name", sorted({r.name for r in RECORDS if r.name[0].isupper()} | set(ELSEWHERE)))
def test_signature(name, tensorflow):
    """Files name an op's attributes and outputs, and leave out defaults, so all must be TensorFlow's."""
    from tensorflow.python.framework import op_def_registry

    def described(arg):
        dtype = getattr(arg, "type", None) or getattr(getattr(arg, "dtype", None), "as_datatype_enum", 0)
        return dtype, arg.type_attr or None, arg.number_attr or None, arg.type_list_attr or None, arg.is_ref

    theirs, mine = op_def_registry.get(name), catalog.find(name).signature
    assert list(map(described, mine.inputs)) == list(map(described, theirs.input_arg))
    assert [(a.name, *described(a)) for a in mine.outputs] == [(a.name, *described(a)) for a in theirs.output_arg]
    attrs = {attr.name: attr for attr in theirs.attr if attr.name not in mine.ignores}
    assert {name: kind for name, (kind, _) in mine.kinds.items()} == {name: a.type for name, a in attrs.items()}
    if hasattr(tensorflow.raw_ops, name):
        parameters = inspect.signature(getattr(tensorflow.raw_ops, name)).parameters
        assert [arg.name for arg in mine.inputs] == list(parameters)[: len(mine.inputs)]
        for key in mine.keywords:
            if attrs[key].HasField("default_value") and key in parameters:
                assert mine.defaults[key] == mine.kinds[key][1](parameters[key].default), key
