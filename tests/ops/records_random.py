import numpy as np
from harness import Call, Record, floats, ints, strings

SEED, KEY = np.array([7, -3], np.int32), np.array([2**63 + 5], np.uint64)
# The counter's low half overflows into its high half within the first numbers.
KEYED = KEY, np.array([2**64 - 2, 9], np.uint64), 1
FLOATS = ["float32", "float64", "float16", "bfloat16"]
BOUNDS = [(np.array(low, dtype), np.array(high, dtype)) for low, high, dtype in [
    (-3, 10, "int32"), (-(2**31), 2**31 - 1, "int32"), (-(2**62), 2**63 - 1, "int64"),
]]  # fmt: skip
LOGITS = np.array([[0, 1, -np.inf, 2], [5, 5, 5, 5]], np.float32)
SHAPE = np.array([3, 7], np.int32)


def draws(dtypes=FLOATS):
    """The first two are long enough to be worked out in parts."""
    shapes = [[33_001], [33_001], [], [5, 41]]
    return [Call(shape, *KEYED, dtype=dtype) for shape, dtype in zip(shapes, dtypes)] + [Call([0, 2], *KEYED)]


def seeded(name, calls, **options):
    """Two draws after setting the global seed, which restarts every stream."""

    def run(tf, *args, **kwargs):
        from rillet._src.core.context import runtime, using

        with using(runtime()):
            tf.random.set_seed(5)
        function = Record(name, []).function(tf)
        return function(*args, **kwargs), function(*args, **kwargs)

    return Record(name, calls, run=run, gradient=False, **options)


STATEFUL = {"seed": 1, "seed2": 2}
BAD = [Call([-1], *KEYED), Call([[2]], *KEYED), Call([2], KEY, KEY, 1), Call([2], *KEYED[:2], 2)]
FULL = ["uint64", "int32", "uint32", "int64"]

RECORDS = [
    Record("StatelessRandomGetKeyCounter", [Call(SEED), Call(np.array([2**40, -1]))], bad=[Call(ints(3))]),
    Record("StatelessRandomGetKeyCounterAlg", [Call(SEED)]),
    Record("StatelessRandomGetAlg", [Call()]),
    Record("StatelessRandomUniformV2", draws(), bad=BAD),
    Record("StatelessRandomNormalV2", draws(), bad=BAD),
    Record("StatelessTruncatedNormalV2", draws(), bad=BAD),
    Record("StatelessRandomUniformFullIntV2", draws(FULL)),
    Record(
        "StatelessRandomUniformIntV2",
        [Call([3, 7], *KEYED, *bounds) for bounds in BOUNDS],
        bad=[Call([2], *KEYED, *BOUNDS[0][::-1]), Call([2], *KEYED, ints(2), ints(2))],
    ),
    *(Record(f"Stateless{name}", [Call(SHAPE, SEED)]) for name in ["RandomUniform", "RandomNormal", "TruncatedNormal"]),
    Record("StatelessRandomUniformFullInt", [Call(SHAPE, SEED, dtype="int64")]),
    Record("StatelessRandomUniformInt", [Call(SHAPE, SEED, *BOUNDS[0])]),
    Record("StatelessShuffle", [Call(x, *KEYED) for x in [ints(50, 2), floats(), floats(0), strings(list("abcde"))]]),
    Record(
        "StatelessMultinomial",
        [
            Call(LOGITS, 9, SEED),
            Call(floats(1, 300, dtype="float64"), 30, SEED, output_dtype="int32"),
            Call(LOGITS, 0, SEED),
        ],
        bad=[Call(floats(3), 1, SEED), Call(floats(2, 0), 1, SEED), Call(LOGITS, -1, SEED)],
    ),
    *(
        seeded(name, [Call(SHAPE, dtype=dtype, **STATEFUL) for dtype in FLOATS[:1]])
        for name in ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"]
    ),
    seeded("RandomUniformInt", [Call(SHAPE, *BOUNDS[0], **STATEFUL)]),
    seeded("RandomShuffle", [Call(x, **STATEFUL) for x in [ints(10, 2), ints(5), ints()]]),
    seeded("Multinomial", [Call(LOGITS, 5, **STATEFUL), Call(LOGITS.astype(float), 5, **STATEFUL)]),
    Record(
        "RandomGammaGrad",
        [Call(np.array([[0.1], [1], [9]], np.float32), np.array([0, 0.01, 1, 25], np.float32))],
        gradient=False,
    ),
    seeded(
        "random.uniform",
        [Call([3], seed=1), Call([2], -1, floats(2), seed=2), Call([4], 2, 9, "int64", seed=3)],
        bad=[Call([1], dtype="int32"), Call([1], dtype="bool")],
    ),
    seeded("random.normal", [Call([], seed=1), Call([3], 1.0, 2.0, "float64", seed=1)]),
    seeded("random.truncated_normal", [Call([9], stddev=0.1, seed=1)]),
    seeded("random.shuffle", [Call(ints(9), seed=1)]),
    seeded("random.categorical", [Call(LOGITS, 3, seed=1)]),
    Record(
        "random.stateless_uniform",
        [
            Call([5], SEED),
            Call([2], [1, 2], 1, floats(2), alg="philox"),
            Call([5], SEED, 0, 5, "int32"),
            Call([3], SEED, None, None, "uint32"),
        ],
        bad=[Call([1], SEED, dtype="int32"), Call([1], SEED, alg="dice")],
    ),
    Record("random.stateless_normal", [Call([2], SEED, floats(2), floats()), Call([], [1, 2])]),
    Record("random.stateless_truncated_normal", [Call([2], SEED, 1.0, floats())]),
    Record("random.stateless_categorical", [Call(LOGITS, 4, SEED, "int32")]),
    Record("random.experimental.stateless_shuffle", [Call(ints(9), SEED)]),
    Record("random.split", [Call(SEED), Call(SEED.astype("int64"), 3)]),
    Record("random.fold_in", [Call(SEED, 3)]),
]

TESTED_ELSEWHERE = dict.fromkeys(
    [
        "RandomGamma",
        "StatelessRandomGammaV2",
        "StatelessRandomGammaV3",
        "RandomPoisson",
        "RandomPoissonV2",
        "StatelessRandomPoisson",
        "StatelessRandomBinomial",
        "ParameterizedTruncatedNormal",
        "StatelessParameterizedTruncatedNormal",
        "RngSkip",
        "RngReadAndSkip",
        "StatefulUniform",
        "StatefulStandardNormalV2",
        "StatefulTruncatedNormal",
        "StatefulUniformFullInt",
        "StatefulUniformInt",
    ],
    "ops/test_random.py",
)
