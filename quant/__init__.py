"""Reads, quantizes and writes models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import quantize
    from .inputs.models import load_model
    from .output.saving import save_model
    from .pipeline.evaluation import evaluate

__all__ = ["evaluate", "load_model", "quantize", "save_model"]

# Imported on first use, so that `quantize --help` does not wait for numpy and onnx.
_HOMES = {
    "evaluate": ".pipeline.evaluation",
    "load_model": ".inputs.models",
    "quantize": ".api",
    "save_model": ".output.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
