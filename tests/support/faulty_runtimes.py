"""Runtimes that go wrong in each way. The worker process imports them."""

import os
import signal
from dataclasses import replace

from eightfold.quant.verify.runtimes import onnxruntime


def refusing(*_):
    os.write(1, b"The reason, printed\n")
    raise RuntimeError("no such kernel")


def crashing(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def crashing_on_float(path, *others):
    return crashing() if path.stem == "float" else onnxruntime(path, *others)


def mirroring(*arguments):
    loaded = onnxruntime(*arguments)
    return replace(loaded, run=lambda inputs: [y[:, ::-1] for y in loaded.run(inputs)])
