"""Serializes access to the user's terminal, which all threads of the process share.

Three kinds of output compete for it: lines that stay, a progress display that is redrawn in place, and an
interactive user (a shell, a debugger or a question) that must not be overwritten.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Console:
    def __init__(self) -> None:
        self._output_lock = threading.RLock()
        self._reservation_lock = threading.Lock()
        self._is_reserved = False
        self._deferred_writes: list[Callable[[], None]] = []
        self._erase_display: Callable[[], None] | None = None

    def write(self, print_output: Callable[[], None]) -> None:
        """Erase the progress display and call `print_output`. During a reservation, defer that to its end."""
        with self._output_lock:
            if self._is_reserved:
                self._deferred_writes.append(print_output)
            else:
                self.erase_display()
                print_output()

    def draw_display(self, draw: Callable[[], None], erase: Callable[[], None] | None = None) -> None:
        """Call `draw` unless the terminal is reserved. `erase` is called before any other output."""
        with self._output_lock:
            if not self._is_reserved:
                self._erase_display = erase
                draw()

    def erase_display(self) -> None:
        """Erase the progress display, if one is drawn."""
        with self._output_lock:
            erase, self._erase_display = self._erase_display, None
            if erase:
                erase()

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Give the caller exclusive use of the terminal."""
        with self._reservation_lock:
            with self._output_lock:
                self.erase_display()
                self._is_reserved = True
            try:
                yield
            finally:
                with self._output_lock:
                    self._is_reserved = False
                    while self._deferred_writes:
                        self._deferred_writes.pop(0)()


CONSOLE = _Console()
