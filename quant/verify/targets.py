"""How a file for each target can be tried on this machine, one row each."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import runtimes, vendors
from .child import Unavailable


@dataclass(frozen=True)
class Package:
    name: str
    module: str

    @property
    def is_installed(self) -> bool:
        try:
            return importlib.util.find_spec(self.module) is not None
        except ImportError:
            return False

    def require(self) -> None:
        if not self.is_installed:
            raise Unavailable(f"it is not installed (pip install {self.name})")


@dataclass(frozen=True)
class Runtime:
    name: str
    load: runtimes.Loader
    package: Package | None = None
    is_for_devices: bool = False  # so that its speed against float on a desktop means nothing
    stands_in_for: str | None = None


@dataclass(frozen=True)
class Compiler:
    name: str
    compile: Callable[[Path, str, Path], vendors.Compiled]
    package: Package
    default_device: str


_LITERT = Package("ai-edge-litert", "ai_edge_litert.interpreter")
# A stand-in is plain, since the faults of its own fused kernels would not be the target's.
_PLAIN_ONNX = Runtime("onnxruntime", partial(runtimes.onnxruntime, plain=True))
_PLAIN_TFLITE = Runtime("LiteRT", partial(runtimes.litert, plain=True), _LITERT)
_MICRO = Package("tflite-micro", "tflite_micro")

RUNTIMES = {
    "onnxruntime": Runtime("onnxruntime", runtimes.onnxruntime),
    "openvino": Runtime("OpenVINO", runtimes.openvino, Package("openvino", "openvino")),
    "litert": Runtime("LiteRT", runtimes.litert, _LITERT),
    "tflite-micro": Runtime("TFLite Micro", runtimes.tflite_micro, _MICRO, is_for_devices=True),
    "ethos-u": replace(_PLAIN_TFLITE, stands_in_for="the Ethos-U NPU"),
    "qnn": replace(_PLAIN_ONNX, stands_in_for="Qualcomm's NPU"),
    "tensorrt": replace(_PLAIN_ONNX, stands_in_for="TensorRT"),
    "c": Runtime("the C compiler", runtimes.c_compiler, is_for_devices=True),
}
COMPILERS = {
    "ethos-u": Compiler("Vela", vendors.vela, Package("ethos-u-vela", "ethosu"), "ethos-u55-128"),
    "qnn": Compiler(
        "Qualcomm's compiler", vendors.qnn, Package("onnxruntime-qnn", "onnxruntime_qnn"), "57"
    ),
}
OUR_KERNELS = "eightfold"  # the one target that has no row


def runtime_for(target: str) -> Runtime:
    """Its own, or a stand-in if that is all there is."""
    if target == "tflite-micro" and not _MICRO.is_installed and _LITERT.is_installed:
        return replace(_PLAIN_TFLITE, stands_in_for=f"TFLite Micro (pip install {_MICRO.name})")
    return RUNTIMES[target]
