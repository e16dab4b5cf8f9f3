"""The logger."""

import functools
import logging


@functools.cache
def get_logger() -> logging.Logger:
    """The logger named "rillet". It writes to standard error, unless the program has set up logging before."""
    logger = logging.getLogger("rillet")
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger
