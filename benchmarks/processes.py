"""What a whole process costs."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # resident, at the peak
    cpu_seconds: float


def cost_of(command: Sequence[object]) -> Cost:
    words, start = list(map(str, command)), time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(f"failed: {' '.join(words)}\n{log.read()[-2000:]}")
    megabytes = usage.ru_maxrss * 1024 / 1e6
    return Cost(time.perf_counter() - start, megabytes, usage.ru_utime + usage.ru_stime)
