import numpy as np
from harness import Call, Record, extremes, floats, ints


def unary(name, low=-3.0, high=3.0, edges=extremes(), **options):
    calls = [Call(floats(2, 3, dtype=dtype, low=low, high=high)) for dtype in ["float32", "float64"]]
    calls += [Call(floats(low=low, high=high)), Call(floats(0)), Call(edges)]
    return Record(name, calls, bad=[Call(ints(2))], **options)


def positive(*shape, dtype="float32", seed=0):
    return floats(*shape, dtype=dtype, low=0.2, high=9.0, seed=seed)


def of_two(name, *more):
    calls = [Call(positive(3, 1, dtype=dtype), positive(4, dtype=dtype)) for dtype in ["float32", "float64"]]
    calls += [Call(positive(), positive(0)), Call(SMALL[:, None], SMALL)]
    return Record(name, calls + list(more), bad=[Call(positive(2), positive(3))])


SMALL = np.array([np.nan, -1, 0, 0.5, 2], "float32")
FINITE = np.array([np.nan, 0, 1e-4, 1, -1, 30, -30], "float32")
ORDERS = [0.0, 1.0, 2.0, 5.0]

RECORDS = [
    unary("Lgamma"),
    unary("Digamma", low=0.2),
    unary("Erfinv", low=-0.9, high=0.9),
    unary("Ndtri", low=0.1, high=0.9),
    unary("math.erfcinv", low=0.1, high=1.9),
    unary("Expint", low=0.2, edges=FINITE),
    unary("Spence", low=0.2),
    *(unary(name) for name in ["Dawsn", "FresnelSin", "FresnelCos"]),
    *(unary(f"Bessel{kind}", edges=FINITE) for kind in ["I0", "I1", "I0e", "I1e", "J0", "J1"]),
    *(unary(f"Bessel{kind}", low=0.2, edges=FINITE) for kind in ["K0", "K1", "K0e", "K1e", "Y0"]),
    unary("BesselY1", low=0.2, edges=FINITE[FINITE != 0]),  # TensorFlow gives NaN at the pole.
    of_two("Igamma"),
    of_two("Igammac"),
    Record(
        "IgammaGradA",
        of_two("", Call(np.array([0.01, 300.0, 2.0]), np.array([1e-9, 310.0, 60.0]))).calls,
        gradient=False,
    ),
    Record(
        "Polygamma",
        [Call(ORDERS, positive(3, 1)), Call(ORDERS, positive(3, 1, dtype="float64")), Call(SMALL, positive())],
    ),
    Record(
        "Zeta", [Call(positive(3, 1) + 1, positive(4)), Call(SMALL, positive()), Call([1.0, 2.0, 2.5], SMALL[:, None])]
    ),
    Record(
        "Betainc",
        [
            Call(positive(2, 3), positive(2, 3, seed=1), floats(2, 3, low=0.1, high=0.9)),
            Call(positive(dtype="float64"), positive(3, dtype="float64"), floats(dtype="float64", low=0.1, high=0.9)),
            Call(SMALL, positive(), 0.5),
            Call(positive(), SMALL, 0.5),
            Call(positive(), positive(), SMALL),
        ],
        bad=[Call(positive(2), positive(1), positive(2))],
    ),
    Record("math.lbeta", [Call(positive(2, 3)), Call(positive(1))]),
    Record("SobolSample", [Call(5, 9, 0), Call(40, 3, 17, dtype="float64")], bad=[Call(0, 1, 0), Call(1, 1, -1)]),
    Record("math.sobol_sample", [Call(2, 4)]),
]
