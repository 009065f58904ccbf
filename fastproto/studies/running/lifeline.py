"""Tying a helper process to the study that started it. It runs first, so it imports little."""

import os
import signal
import threading
import time


def attach(parent: int) -> None:
    """Leave Ctrl-C to the parent, which stops its helpers, and exit if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere, an orphan keeps its parent's number
        threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
