"""The report's contents, and their JSON form."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from html import escape
from pathlib import Path
from typing import Any, SupportsFloat, TypeVar

from ...datasets import DataError
from ..formats import PathLike
from ..inputs.models import ModelFile
from ..inputs.preprocessing import Choice
from ..output.destinations import check_destinations
from ..output.drafts import write_together
from ..scheme.partition import FloatOp
from ..scheme.search import Step
from .causes import Check
from .dense import DenseView
from .layers import LayerRow
from .metric import Metric
from .runtimes import RuntimeResult
from .scores import Fidelity
from .tasks.answers import Change, ClassLoss
from .tasks.classification import Accuracy
from .tasks.detection import DetectionScore
from .tasks.embedding import EmbeddingScore
from .tasks.regression import RegressionScore
from .tasks.score import TaskScore
from .tasks.segmentation import SegmentationScore
from .text import summary, warning_lines
from .timing import Latency
from .verdict import next_step, ruin, verdict

FORMAT_VERSION = 1

_Score = TypeVar("_Score", bound=TaskScore)


@dataclass(frozen=True)
class Calibration:
    source: str
    samples: int
    held_back: int
    effort: str
    reused_statistics: bool


@dataclass(frozen=True)
class Scoring:
    """`on` is "eval", "beyond limit", "held back" or "nothing"."""

    on: str
    source: str
    samples: int
    labels: str | None = None
    also_calibrated_on: int | None = None  # None where the calibration samples are not known


@dataclass(frozen=True)
class Budget:
    """`drop` is the larger of those on the searched and on the unseen samples."""

    max_drop: float
    measure: str
    drop: float
    met: bool
    float_nodes: Sequence[str]
    unseen_samples: int
    unseen_drop: float
    searched_samples: int = 0
    searched_drop: float | None = None
    trials: int = 1
    confirmations: int = 1  # how many of the trials were scored on the unseen samples
    wide_tensors: Sequence[str] = ()  # the activations that the search gave 16 bits


@dataclass(frozen=True, repr=False)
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
    layers: Sequence[LayerRow] = ()  # the worst first
    checks: Sequence[Check] = ()
    budget: Budget | None = None
    metric: Metric | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    classes: Sequence[ClassLoss] = ()
    changed: int | None = None  # how many of a classifier's answers differ in INT8
    changes: Sequence[Change] = ()
    dense: Sequence[DenseView] = ()
    task: str | None = None
    task_is_sure: bool = False
    judged: Sequence[Fidelity] = ()  # those of `outputs` that no task's score stands for
    wide_activations: Sequence[str] = ()  # those that have 16 bits
    remedies: Sequence[str] = ()  # the flags against a loss that this run and its formats allow
    runtimes: Sequence[RuntimeResult] = ()  # one for each file that `quantize` wrote
    task_scores: Sequence[TaskScore] = ()  # that of the task first

    @property
    def detection(self) -> DetectionScore | None:
        return self._score(DetectionScore)

    @property
    def segmentation(self) -> SegmentationScore | None:
        return self._score(SegmentationScore)

    @property
    def embedding(self) -> EmbeddingScore | None:
        return self._score(EmbeddingScore)

    @property
    def regression(self) -> RegressionScore | None:
        return self._score(RegressionScore)

    def _score(self, kind: type[_Score]) -> _Score | None:
        return next((score for score in self.task_scores if isinstance(score, kind)), None)

    @property
    def ruined(self) -> bool:
        """Whether the loss is too large for any use."""
        return ruin(self) is not None

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """In a frame, so that the page and the notebook keep their own styles."""
        style = "width: 100%; height: 44rem; border: 1px solid #ccc; resize: vertical"
        page = escape(self.to_html())
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'

    def __str__(self) -> str:
        return "\n".join([summary(self), *warning_lines(self.warnings)])

    def to_dict(self) -> dict[str, Any]:
        def worst(pick: Callable[..., Any], figure: str) -> float | None:
            values = (getattr(output, figure) for output in self.outputs)
            return pick((value for value in values if value is not None), default=None)

        no_labels = dict.fromkeys(field.name for field in fields(Accuracy))
        changes = [{k: v for k, v in vars(c).items() if k != "picture"} for c in self.changes]
        contents = {
            "format_version": FORMAT_VERSION,
            "verdict": " ".join(verdict(self)),
            "next_step": next_step(self),
            "ruined": self.ruined,
            "task": self.task,
            "task_is_sure": self.task_is_sure,
            "float_model": self.float_model,
            "int8_models": self.int8_models,
            "preprocessing": _preprocessing(self.preprocessing),
            "calibration": self.calibration,
            "scoring": self.scoring,
            "accuracy": self.accuracy or no_labels,
            "detection": DetectionScore.as_json(self.detection),
            "segmentation": SegmentationScore.as_json(self.segmentation),
            "embedding": EmbeddingScore.as_json(self.embedding),
            "regression": RegressionScore.as_json(self.regression),
            "fidelity": {
                "kl": worst(max, "kl"),
                "agreement": worst(min, "agreement"),
                "sqnr_db": worst(min, "sqnr_db"),
                "iou": worst(min, "iou"),
                "outputs": self.outputs,
            },
            "metric": self.metric,
            "budget": self.budget,
            "classes": self.classes,
            "changed": {"count": self.changed, "worst": changes},
            "latency": self.latency,
            "runtimes": self.runtimes,
            "steps": self.steps,
            "layers": self.layers,
            "float_ops": self.float_ops,
            "wide_activations": self.wide_activations,
            "checks": self.checks,
            "warnings": self.warnings,
        }
        # JSON has no infinity, which is the signal-to-noise ratio of an exact layer.
        return json.loads(json.dumps(contents, default=_plain), parse_constant=lambda _: None)

    def to_json(self) -> bytes:
        return (json.dumps(self.to_dict(), indent=2) + "\n").encode()

    def to_html(self) -> str:
        from .page import page  # here, since most runs never need its templates

        return page(self)

    def as_file(self, path: Path) -> bytes:
        is_json = check_report_name(path).suffix.lower() == ".json"
        # A file name that is not UTF-8 has surrogates, which no page can hold.
        return self.to_json() if is_json else self.to_html().encode(errors="backslashreplace")

    def save(self, path: PathLike) -> None:
        """Writes the report as .json or .html, whole or not at all."""
        contents, float_path = self.as_file(Path(path)), self.float_model.path
        check_destinations([Path(path)], [Path(float_path)] if float_path else [])
        write_together({Path(path): [contents]})


def check_report_name(path: Path) -> Path:
    if path.suffix.lower() not in (".json", ".html", ".htm"):
        raise DataError(
            f"cannot write a report to {path}. Name a file that ends in .json or .html."
        )
    return path


def _plain(value: Any) -> Any:
    """What json cannot write by itself: a dataclass, or one of numpy's numbers."""
    return float(value) if isinstance(value, SupportsFloat) else asdict(value)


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
        "interpolation": chosen.interpolation,
        "crop_fraction": chosen.crop_fraction,
        "why": choice.why,
    }
