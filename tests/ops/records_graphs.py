RECORDS = []

_CONTROL = [prefix + name for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for prefix in ("", "Ref")]
_SCATTERS = [f"Scatter{kind}" for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")]
_SCATTERS += [f"ScatterNd{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")]
_VARIABLES = [
    "Variable",
    "VariableV2",
    "TemporaryVariable",
    "DestroyTemporaryVariable",
    "IsVariableInitialized",
    "RefIdentity",
    "Assign",
    "AssignAdd",
    "AssignSub",
    "CountUpTo",
    "StridedSliceAssign",
]

TESTED_ELSEWHERE = {
    **dict.fromkeys([*_CONTROL, "LoopCond", "ControlTrigger"], "graph/test_dataflow.py"),
    **dict.fromkeys(_VARIABLES + _SCATTERS, "graph/test_references.py"),
}
