"""Shows the lazily loaded namespaces to editors and type checkers."""

from rillet import bitwise, config, debugging, dtypes, errors, math, nest, random
