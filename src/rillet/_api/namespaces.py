"""Shows the lazily loaded namespaces to editors and type checkers."""

from rillet import (
    bitwise,
    compat,
    config,
    debugging,
    dtypes,
    errors,
    graph_util,
    math,
    nest,
    nn,
    quantization,
    random,
    test,
)
