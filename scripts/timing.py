"""Times a Python process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence


def time_python(arguments: Sequence[object]) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of a new process."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
