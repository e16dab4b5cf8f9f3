"""Turns the errors of systems and libraries into TensorFlow's."""

from __future__ import annotations

import errno
import os
from typing import Any

from rillet._src.core import errors

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.ETIMEDOUT: errors.DeadlineExceededError,
    **dict.fromkeys([errno.ENAMETOOLONG, errno.EINVAL, errno.ESPIPE], errors.InvalidArgumentError),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.EBUSY], errors.FailedPreconditionError),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE], errors.ResourceExhaustedError),
    **dict.fromkeys([errno.ENOSYS, errno.ENOTSUP, errno.EXDEV], errors.UnimplementedError),
    **dict.fromkeys([errno.ECONNRESET, errno.ECONNREFUSED, errno.ECONNABORTED, errno.EPIPE], errors.UnavailableError),
}
# Libraries raise these classes without a number.
_NUMBERS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    TimeoutError: errno.ETIMEDOUT,
    ConnectionError: errno.ECONNRESET,
    NotImplementedError: errno.ENOSYS,
}


def failure(number: int, path: str) -> errors.OpError:
    """The error that goes with one of the system's numbers."""
    return _ERRORS.get(number, errors.UnknownError).of(f"{path}: {os.strerror(number)}.")


def translated(error: BaseException, path: str) -> errors.OpError:
    if isinstance(error, errors.OpError):
        return error
    number = getattr(error, "errno", None) or next((n for kind, n in _NUMBERS.items() if isinstance(error, kind)), 0)
    if isinstance(number, int) and number > 0:
        return failure(number, path)
    return errors.UnknownError.of(f"{path}: {type(error).__name__}: {error}")


class reporting:
    """Within this block, errors of these kinds become TensorFlow's errors about `path`."""

    def __init__(self, path: str, kinds: Any = OSError) -> None:
        self._path, self._kinds = path, kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, self._kinds) and not isinstance(error, errors.OpError):
            raise translated(error, self._path) from (None if isinstance(error, OSError) else error)
