"""Defines cireplay's exceptions. A message names the input, the problem and the next step."""


class CIReplayError(Exception):
    """The base of cireplay's exceptions. Each front end prints one without a traceback."""

    exit_code = 4


class SourceError(CIReplayError):
    """A source cannot be read, or has an unknown format."""


class NestedTooDeeply(SourceError):
    """A JSON or YAML document exceeds the nesting limit."""

    def __init__(self, source: str, limit: int) -> None:
        super().__init__(f"{source} is nested more than {limit} levels deep, which is the limit.")


class NoRedRun(CIReplayError):
    """GitHub has no failed job for the checkout or the pull request. This is a result, and not a fault."""

    def __init__(self, message: str, *, is_green: bool = False) -> None:
        super().__init__(message)
        self.exit_code = 0 if is_green else 5


class UsageError(CIReplayError):
    """An option, a selector or the configuration is wrong."""


class CellError(CIReplayError):
    """One cell cannot be planned or built. It becomes that cell's result, and the other cells continue."""

    exit_code = 1

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class IndexUnreachable(CellError):
    """A package index did not respond, so its contents are unknown."""


class ImageUnavailable(CellError):
    """An image cannot be pulled or unpacked. The message is a short reason."""


class ImageNotFound(ImageUnavailable):
    """The registry has no such image for the platform."""


class RegistryUnreachable(ImageUnavailable):
    """A registry did not respond, or its client could not be fetched."""


class Stopped(CIReplayError):
    """The replay was stopped, by Ctrl-C or `-x`, before this work finished."""

    exit_code = 2
