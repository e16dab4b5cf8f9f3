"""TensorFlow's exception classes and status codes."""

from typing import Any, Self

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """An op, or the runtime around it, failed."""

    error_code = UNKNOWN

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int | None = None) -> None:
        super().__init__(message)
        self.node_def, self.op, self.message = node_def, op, message
        if error_code is not None:
            self.error_code = error_code

    @classmethod
    def of(cls, message: str) -> Self:
        return cls(None, None, message)

    def within(self, place: str) -> Self:
        """This error, with the op or file that it arose in named once at the front."""
        if not self.message.startswith(f"{place}: "):
            self.message = f"{place}: {self.message}"
            self.args = (self.message,)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, None, self.message, self.error_code)


class CancelledError(OpError):
    """The operation was cancelled."""

    error_code = CANCELLED


class UnknownError(OpError):
    """The cause fits no other class."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """An input or attribute breaks the op's rules."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """Time ran out."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, op or resource does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """What was to be created exists."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The operation is not allowed."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk or another resource ran out."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The state does not allow the operation, as with an uninitialized variable."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """A concurrent action ended the operation."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """A read went past the end."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The request is valid but not supported."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant of the runtime is broken."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached for now."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is damaged."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""

    error_code = UNAUTHENTICATED


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked a traced tensor for a value that it has only when the graph runs."""


def invalid(message: str) -> InvalidArgumentError:
    """The error for bad input to an op. Dispatch adds the op's name, and tracing makes it a `ValueError`."""
    return InvalidArgumentError.of(message)
