"""Turns Ctrl-C into a request to stop between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class StopRequest:
    """Inside the block, the first Ctrl-C only sets `requested`. A second one interrupts at once."""

    def __init__(self) -> None:
        self.requested = False
        self._installed = False

    def __enter__(self) -> Self:
        # Only the main thread may handle signals, and a handler that the caller chose is left alone.
        if (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            signal.signal(signal.SIGINT, self._handle)
            self._installed = True
        return self

    def __exit__(self, *exception: object) -> None:
        self._uninstall()

    @contextmanager
    def on_interrupt(self) -> Iterator[None]:
        """Take a KeyboardInterrupt raised in the block as the request, so that a callback can stop a run."""
        try:
            yield
        except KeyboardInterrupt:
            if self.requested:
                raise
            self.requested = True

    def _handle(self, *signal_and_frame: object) -> None:
        self.requested = True
        self._uninstall()

    def _uninstall(self) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._installed = False
