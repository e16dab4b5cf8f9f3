"""A program of its own: once the first of the processes that it is given has ended, it kills the others.

They are given as open descriptors of processes, which unlike their ids cannot come to mean another one.
"""

import contextlib
import select
import signal
import sys

if __name__ == "__main__":
    watched, *others = map(int, sys.argv[1:])
    waiting = select.poll()
    waiting.register(watched)
    waiting.poll()
    for other in others:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(other, signal.SIGKILL)
