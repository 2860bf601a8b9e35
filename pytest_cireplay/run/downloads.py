"""Asks before a large download."""

import re

from pytest_cireplay.errors import CellError
from pytest_cireplay.run.context import Context

CONSENT_THRESHOLD_BYTES = 2 * 10**9

_DOWNLOAD = re.compile(r"Downloading \S+ \(([\d.]+) ?([kKMG]i?)B\)")  # as pip and uv print it
_UNITS = {"K": 10**3, "M": 10**6, "G": 10**9, "KI": 2**10, "MI": 2**20, "GI": 2**30}


class DownloadWatcher:
    """Adds up the downloads that a step announces, and stops the step if the user declines them."""

    def __init__(self, context: Context, step_title: str) -> None:
        self._context = context
        self._step_title = step_title
        self._size = 0.0
        self._refusal: CellError | None = None

    def __call__(self, line: str) -> bool:
        """Parse one `line` of the step's output, and return whether the step may continue."""
        if self._refusal is None and (match := _DOWNLOAD.search(line)):
            self._size += float(match[1]) * _UNITS[match[2].upper()]
            try:
                if needs_consent(self._size, self._context):
                    get_consent(self._size, f"`{self._step_title}`", self._context)
            except CellError as error:
                self._refusal = error
        return self._refusal is None

    def raise_if_declined(self) -> None:
        """Raise CellError if the user declined the download."""
        if self._refusal:
            raise self._refusal


def needs_consent(size: float, context: Context) -> bool:
    """Return whether a download of `size` bytes needs the user's confirmation."""
    return size > CONSENT_THRESHOLD_BYTES and context.observer.can_ask and not context.consented.is_set()


def get_consent(size: float, description: str, context: Context) -> None:
    """Prompt the user, and raise CellError if they decline. One confirmation covers the whole replay."""
    with context.get_mutex("consent"):
        if context.consented.is_set():
            return
        if not context.observer.confirm(
            f"{description} is a download of {size / 1e9:.1f} GB or more. Go on?"
        ):
            raise CellError(f"you declined to download {size / 1e9:.1f} GB.")
        context.consented.set()
