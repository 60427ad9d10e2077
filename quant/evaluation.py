"""Scores a quantized model against its float original."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx_ir as ir
from tqdm import tqdm

from ..datasets import Sample
from ..datasets.sources import Feeder, check_split
from ..runtime import ModelError, Session
from .boundary import moved_to_channels_last, shape_of
from .destinations import check_destinations
from .feeding import DataOptions, plan_feeding
from .feeding.hints import KEY
from .formats import load_model, source_files
from .formats.boundary_forms import stored_preprocessing
from .formats.files import write_together
from .report import ModelFile, Report, Scoring
from .report.comparison import Comparison
from .report.record import check_report_name
from .scheme import FloatOp, is_quantized


def evaluate(
    float_path: Path,
    int8_path: Path,
    data: str,
    *,
    options: DataOptions,
    weights: Path | None,
    reports: Sequence[Path],
    split: str | None,
    threads: int,
) -> Report:
    """The report for any tool's INT8 file. It is also written to each of `reports`."""
    float_model, int8_model = load_model(float_path, weights), load_model(int8_path)
    float_files = [*source_files(float_path), *filter(None, [weights])]
    int8_files = source_files(int8_path)
    sources = [*float_files, *int8_files, *map(Path, filter(None, [options.classes]))]
    check_destinations([check_report_name(path) for path in reports], sources)
    if is_quantized(float_model) and not is_quantized(int8_model):
        raise ModelError(f"{float_path} is the quantized one. Name the float model first.")
    if KEY in int8_model.metadata_props:
        float_model.metadata_props[KEY] = _preprocessing_for(float_model, int8_model)
    feeder, choice = plan_feeding(float_model, options, threads)
    dataset = feeder.open(data, split or "test")
    check_split(split, [dataset])
    comparison = compare(float_model, int8_model, feeder, dataset, dataset.count, progress=True)
    choice = choice if dataset.holds_images else None
    latency = comparison.latency()
    warnings = [*(choice.warnings if choice else ()), *comparison.warnings()]
    if not is_quantized(int8_model):
        warnings.append(f"{int8_path} is not quantized, so this compares two float models.")
    report = Report(
        float_model=model_file(float_path, float_files),
        int8_models=[model_file(int8_path, int8_files)],
        preprocessing=choice,
        scoring=Scoring("eval", dataset.name, comparison.samples, dataset.label_rule),
        accuracy=comparison.accuracy(),
        outputs=comparison.fidelity(),
        latency=latency,
        float_ops=float_ops_of(comparison.session),
        warnings=[*warnings, *latency.warnings(), *dataset.warnings],
    )
    write_together({path: [report.to_json()] for path in reports})
    return report


def _preprocessing_for(float_model: ir.Model, int8_model: ir.Model) -> str:
    """What the INT8 model has stored, with its shape in the float model's layout."""
    stored = stored_preprocessing(int8_model.metadata_props)
    for pair in zip(float_model.graph.inputs, int8_model.graph.inputs, strict=False):
        if moved_to_channels_last(float_model, int8_model, pair) and (shape := shape_of(pair[1])):
            stored["shape"] = [shape[axis] for axis in (0, 3, 1, 2)]
    return json.dumps(stored)


def float_ops_of(session: Session) -> list[FloatOp]:
    reason = "not quantized in this file, or has no integer kernel"
    return [FloatOp(node.name, node.op_type, reason) for node in session.float_nodes]


def compare(
    float_model: ir.Model,
    int8_model: ir.Model,
    feeder: Feeder,
    samples: Iterable[Sample],
    count: int | None,
    progress: bool,
) -> Comparison:
    classes = feeder.classes.count if feeder.classes else None
    comparison = Comparison(float_model, int8_model, classes, feeder.threads)
    hidden = None if progress else True  # None shows the bar on a terminal only
    with tqdm(samples, "scoring", count, leave=False, unit="image", disable=hidden) as bar:
        for sample in bar:
            comparison.add(sample)
    return comparison


def model_file(path: Path, files: Sequence[Path]) -> ModelFile:
    return ModelFile(str(path), sum(file.stat().st_size for file in files))


def model_in_memory(model: ir.Model) -> ModelFile:
    tensors = (value.const_value for value in model.graph.initializers.values())
    return ModelFile(None, sum(tensor.nbytes for tensor in tensors if tensor is not None))
