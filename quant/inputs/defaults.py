"""Defaults that the command line and the Python interface share. Imports nothing heavy."""

import os

EFFORTS = ("fast", "default", "best")
TASKS = ("classify", "detect", "segment", "embed", "regress")
ACTIVATION_WIDTHS = ("auto", "8", "16")
CALIBRATION_LIMIT = 300
SPARE_LIMIT = 64  # samples beyond the calibration limit that are scored when there is no --eval


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
