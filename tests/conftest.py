import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

# The oracles report usage to their makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of reference models, images and format samples beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs the reference data in {folder}")
    return folder


@pytest.fixture(scope="session")
def score(shared):
    """The reference scorer. It is run, since importing it would write bytecode beside it."""
    return SimpleNamespace(**runpy.run_path(shared / "reference" / "score.py"))


@pytest.fixture(scope="session")
def reference_models(shared):
    """A folder with NAME.onnx and NAME.xml for each of the three reference models."""
    folder = ROOT / "build" / "reference"
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # tests run in two processes
        if not (folder / "efficientnet-lite0-flowers.xml").exists():
            subprocess.run([sys.executable, shared / "reference" / "build.py", folder], check=True)
    return folder
