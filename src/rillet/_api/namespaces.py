"""Shows the lazily loaded namespaces to editors and type checkers."""

from rillet import config, dtypes, errors, nest, random
