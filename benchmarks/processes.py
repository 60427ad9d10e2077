"""What a whole process costs."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # resident, at the peak
    cpu_seconds: float


def cost_of(command: Sequence[object]) -> Cost:
    """By way of a small process, since Linux starts a child's peak at its parent's size."""
    words = list(map(str, command))
    done = subprocess.run([sys.executable, __file__, *words], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"failed: {' '.join(words)}\n{done.stderr[-2000:]}")
    return Cost(*json.loads(done.stdout))


def main() -> None:
    start = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime]))
    sys.exit(status)


if __name__ == "__main__":
    main()
