"""Shows the lazily loaded namespaces to editors and type checkers."""

from rillet import (
    audio,
    bitwise,
    compat,
    config,
    debugging,
    dtypes,
    errors,
    graph_util,
    image,
    linalg,
    math,
    nest,
    nn,
    quantization,
    random,
    signal,
    test,
)
