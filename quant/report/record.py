"""The report's contents, and their JSON form."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ...datasets import DataError
from ..feeding import Choice
from ..scheme import FloatOp, Layer, Step
from .comparison import Latency
from .scores import Accuracy, Fidelity
from .text import summary, warning_lines

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelFile:
    """`path` is None for a model in memory, whose `bytes` are those of its weights."""

    path: str | None
    bytes: int
    notes: Sequence[str] = ()  # what its format has to say: layouts, scales, memory


@dataclass(frozen=True)
class Calibration:
    source: str
    samples: int
    held_back: int
    effort: str


@dataclass(frozen=True)
class Scoring:
    """`on` is "eval", "beyond limit", "held back" or "nothing"."""

    on: str
    source: str
    samples: int
    labels: str | None = None
    also_calibrated_on: int = 0


@dataclass(frozen=True)
class Report:
    """`print` gives the summary and the warnings; `to_dict` gives what the JSON file holds."""

    float_model: ModelFile
    int8_models: Sequence[ModelFile]  # the first is the one that was scored
    preprocessing: Choice | None  # None when only arrays were used
    scoring: Scoring
    accuracy: Accuracy | None
    outputs: Sequence[Fidelity]
    latency: Latency
    float_ops: Sequence[FloatOp]
    warnings: Sequence[str]
    calibration: Calibration | None = None
    steps: Sequence[Step] = ()
    layers: Sequence[Layer] = ()

    def __str__(self) -> str:
        return "\n".join([summary(self), *warning_lines(self.warnings)])

    def to_dict(self) -> dict[str, Any]:
        def worst(pick: Callable[..., Any], figure: str) -> float | None:
            values = (getattr(output, figure) for output in self.outputs)
            return pick((value for value in values if value is not None), default=None)

        no_labels = dict.fromkeys(field.name for field in fields(Accuracy))
        contents = {
            "format_version": FORMAT_VERSION,
            "float_model": asdict(self.float_model),
            "int8_models": _records(self.int8_models),
            "preprocessing": _preprocessing(self.preprocessing),
            "calibration": self.calibration and asdict(self.calibration),
            "scoring": asdict(self.scoring),
            "accuracy": asdict(self.accuracy) if self.accuracy else no_labels,
            "fidelity": {
                "kl": worst(max, "kl"),
                "agreement": worst(min, "agreement"),
                "sqnr_db": worst(min, "sqnr_db"),
                "outputs": _records(self.outputs),
            },
            "latency": asdict(self.latency),
            "steps": _records(self.steps),
            "layers": _records(self.layers),
            "float_ops": _records(self.float_ops),
            "warnings": list(self.warnings),
        }
        # JSON has no infinity, which is the signal-to-noise ratio of an exact layer.
        return json.loads(json.dumps(contents, default=float), parse_constant=lambda _: None)

    def to_json(self) -> bytes:
        return (json.dumps(self.to_dict(), indent=2) + "\n").encode()


def check_report_name(path: Path) -> Path:
    if path.suffix.lower() != ".json":
        raise DataError(f"cannot write a report to {path}. Name a file that ends in .json.")
    return path


def _records(items: Iterable[Any]) -> list[dict[str, Any]]:
    return [asdict(item) for item in items]


def _preprocessing(choice: Choice | None) -> dict[str, Any]:
    if choice is None:
        return {"kind": "arrays"}
    chosen = choice.preprocessing
    return {
        "kind": "images",
        "input": chosen.input.name,
        "shape": chosen.input.shape,
        "layout": chosen.input.layout,
        "mean": chosen.mean,
        "std": chosen.std,
        "resize": chosen.resize,
        "bgr": chosen.bgr,
        "pad_value": chosen.pad_value,
        "why": choice.why,
    }
