"""One exception for each way in which a call can fail."""


class Error(Exception):
    """The base of every exception that tare raises. The message names the cause."""


class CancelledError(Error):
    """Another thread cancelled the call, or closed what it ran on."""


class ArgumentError(Error, ValueError):
    """The call itself was wrong."""


class FileError(Error, OSError):
    """A file cannot be opened, read or downloaded."""


class FormatError(Error, ValueError):
    """A file or text is damaged, or of the wrong kind."""


class UnsupportedError(Error):
    """An architecture, tensor type or tokenizer that tare lacks."""


class LimitError(Error, ValueError):
    """The input is past a documented limit."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or the plan does not fit."""


class ContextFullError(Error, ValueError):
    """The input does not fit the session's context."""


class TemplateError(Error):
    """The chat template is missing or wrong, or refused the messages."""


class BusyError(Error):
    """The object is serving another call, or a stream that has not ended."""


class ChangedError(Error):
    """A model's file was overwritten or truncated. Load it again."""


class ForkedError(Error):
    """The object belongs to the parent of this process. Load the model again."""


class ResourceError(Error, OSError):
    """The operating system refused something, such as a thread."""


class DeviceError(Error):
    """A GPU or its driver is missing, unfit or lost."""


class EmptiedError(Error):
    """The session lost its tokens when its model slept."""


class ClosedError(Error, ValueError):
    """The object, or one that owns it, has been closed."""


# In the order of tare_status, from 1.
_BY_STATUS = (
    *(CancelledError, ArgumentError, FileError, FormatError, UnsupportedError, LimitError),
    *(OutOfMemoryError, ContextFullError, TemplateError, BusyError, ChangedError, ForkedError),
    *(ResourceError, DeviceError, EmptiedError),
)


def of_status(status: int) -> type[Error]:
    return _BY_STATUS[status - 1] if status <= len(_BY_STATUS) else Error
