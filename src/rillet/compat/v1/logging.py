"""The methods of `get_logger()`, as functions."""

from logging import DEBUG, ERROR, FATAL, INFO, WARN

from rillet._src.core.logs import get_logger as _get_logger

_logger = _get_logger()
debug, info, warning, error, fatal = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical
warn, log, vlog = warning, _logger.log, _logger.log
get_verbosity, set_verbosity = _logger.getEffectiveLevel, _logger.setLevel
