"""Opens pages in headless Chromium."""

import os
import shutil
import subprocess

import pytest

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
_QUIET += " --disable-component-update --disable-sync"


def run_chromium(page, *flags):
    """What it prints for the page at that path. Its profile goes beside the page."""
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium on the PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [program, "--headless", *_QUIET.split(), *as_root, profile, *flags, page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, text=True, timeout=120).stdout
