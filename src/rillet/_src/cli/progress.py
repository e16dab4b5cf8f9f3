"""Tells the user what long work is doing. Quick work shows nothing."""

from __future__ import annotations

import sys
import threading
import time
from typing import Self

_DELAY = 2.0
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.5, 10.0


class Progress:
    """Shows `stage` and the time so far on stderr: in one line on a terminal, else in a line now and then."""

    def __init__(self, quiet: bool) -> None:
        self.stage = ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=(lambda: None) if quiet else self._report, daemon=True)

    def _report(self) -> None:
        start, is_terminal, wait = time.monotonic(), sys.stderr.isatty(), _DELAY
        while not self._done.wait(wait):
            line = f"rillet: {self.stage}, {time.monotonic() - start:.0f} s"
            print(f"\r\x1b[K{line}" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
            wait = _TERMINAL_INTERVAL if is_terminal else _LOG_INTERVAL
        if is_terminal and wait != _DELAY:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
