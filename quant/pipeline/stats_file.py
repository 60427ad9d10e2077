"""`--stats FILE`: saves the statistics, or takes them from a run on the same model and samples.

A file is tied to the model, not to the way that one release simplifies it. docs/scale.md has the
rules.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ...calib.errors import CalibrationError
from ...calib.saturation import Levelling, saturation_after
from ...calib.statistics import KINDS, Request, Statistics
from ...calib.stored import NotOursError, StoredStatistics, damaged, serialize_statistics
from ...calib.tasks import find_objective
from ...datasets import Sample
from ...datasets.downloads import failed_download
from ...runtime import ModelError
from ...runtime.graph.layers import Weights
from ...runtime.graph.nodes import constant_of, name_of, operand
from ...runtime.graph.operators import is_layer
from ...runtime.graph.windows import Sizes
from ..formats.common.hints import Hints, stored_hints
from ..formats.common.metadata import PREPROCESSING_KEY, stored_preprocessing
from ..output.destinations import check_destinations
from ..output.drafts import write_together

_SAME_VALUES = 1e-4  # of a tensor's largest: far above float32's noise, far below a step


class StatsFile:
    """Checks that need no samples are made on opening, so that a wrong file fails early."""

    def __init__(self, path: Path, model: ir.Model) -> None:
        self._path, self._samples, self._count = path, hashlib.sha256(), 0
        self._origin = {"eightfold": version("eightfold"), "weights": _weights_fingerprint(model)}
        self._origin |= {"preprocessing": ""}
        self.exists, self.warnings = os.path.lexists(path), list[str]()
        self.preprocessing: list[Hints] = []  # that it records
        if not self.exists:
            check_destinations([path], [])
            return
        with self._opened() as stored:
            if stored.origin.get("weights", self._origin["weights"]) != self._origin["weights"]:
                raise CalibrationError("the model differs")
            if recorded := _parsed(stored.origin.get("preprocessing")):
                hints = stored_hints({PREPROCESSING_KEY: json.dumps(recorded)})
                self.preprocessing = [replace(h, why=f"recorded in {path.name}") for h in hints]

    def use_preprocessing(self, text: str) -> None:
        """`text` is its stored form, or empty for samples that are not images."""
        self._origin["preprocessing"] = text
        if self.exists:
            with self._opened() as stored:
                before, now = _parsed(stored.origin.get("preprocessing")), _parsed(text)
                if now | before != now or bool(now) != bool(before):
                    keys = [key for key in before or now if before.get(key) != now.get(key)]
                    was, has = (
                        json.dumps({key: side.get(key) for key in keys}) if side else "none"
                        for side in (before, now)
                    )
                    raise CalibrationError(f"the preprocessing differs (it was {was}, now {has})")

    def note(self, sample: Sample, is_held_back: bool) -> None:
        """Only the numbers count, so the files may move and their labels change."""
        self._count += 1
        for name, array in sorted(sample.inputs.items()):
            header = json.dumps([is_held_back, name, array.dtype.str, array.shape])
            self._samples.update(header.encode())
            self._samples.update(array.tobytes())

    def statistics(
        self, model: ir.Model, request: Request, measure: Callable[[Request | None], Statistics]
    ) -> Statistics:
        """`model` is the simplified graph."""
        self._origin["model"] = _fingerprint(model)
        self._origin["losses"] = request.objective.kinds if request.objective else ""
        if not self.exists:
            return self._save(measure(request), request)
        with self._opened() as stored:
            sizes = _sizes(model, (request.fallback or request) if stored.is_partial else request)
            lacking = _lacking(stored, sizes)
            if not _same_losses(stored.origin, request, model):
                lacking += [k for k in ("effects", "covariances") if sizes[k] and k not in lacking]
            is_same_graph = stored.origin.get("model") == self._origin["model"]
        fresh = measure(None if is_same_graph and not lacking else _only(request, lacking))
        with self._opened() as stored:
            self._check_samples(stored.origin)
            found = stored.read(sizes)
            if not is_same_graph:
                _check_same_values(found, fresh, len(stored.places["extremes"]))
                _drop_stale_covariances(found, fresh)
        if lacking:
            self.warnings.append(
                f"{self._path} lacks some statistics ({', '.join(lacking)}), which were measured "
                "again. It is unchanged: delete it, and the next run saves them all."
            )
        for kind in KINDS:
            getattr(found, kind).update(getattr(fresh, kind))
        return found

    def _save(self, statistics: Statistics, request: Request) -> Statistics:
        if os.path.lexists(self._path):
            raise CalibrationError(
                f"{self._path} appeared during calibration, and was left as it is.\n"
                "Rerun to use it, or give --stats another name."
            )
        kinds = [kind for kind, names in request.names().items() if names]
        seen = {"count": str(self._count), "samples": self._samples.hexdigest()}
        write_together({self._path: serialize_statistics(statistics, kinds, self._origin | seen)})
        return statistics

    def _check_samples(self, origin: Mapping[str, str]) -> None:
        if origin.get("count") != str(self._count):
            raise CalibrationError(
                f"the images differ: it was made from {origin.get('count')} samples, and this "
                f"run has {self._count} (see --calib and --limit)"
            )
        if origin.get("samples") != self._samples.hexdigest():
            raise CalibrationError("the images differ, in their content or their order")

    @contextmanager
    def _opened(self) -> Iterator[StoredStatistics]:
        path = self._path
        not_ours = CalibrationError(
            f"{path} is not a statistics file of eightfold, and was left as it is.\n"
            "Give --stats a name that is not in use."
        )
        if not path.is_file():
            raise not_ours
        if path.stat().st_size and (fault := failed_download(path)):
            raise CalibrationError(f"{path}: {fault}")
        with path.open("rb") as file:
            try:
                yield StoredStatistics(file)
            except NotOursError:
                raise not_ours from None
            except (CalibrationError, ModelError) as error:
                is_own = isinstance(error, CalibrationError)
                cause = error if is_own else damaged("its preprocessing is not valid")
                raise CalibrationError(
                    f"the statistics in {path} cannot be used: {cause}.\n"
                    "Delete the file or give --stats another name, and they are measured again."
                ) from error


def _parsed(text: str | None) -> dict:
    return stored_preprocessing({PREPROCESSING_KEY: text}) if text else {}


def _lacking(stored: StoredStatistics, sizes: Mapping[str, Mapping[str, Sizes]]) -> list[str]:
    """The kinds of which it does not hold every entry."""

    def holds(kind: str, name: str) -> bool:
        if kind == "effects" and kind in stored.kinds and name not in stored.places[kind]:
            kind = "extremes"  # a tensor that no gradient reaches was watched, and has no effect
        return stored.holds(kind, name, sizes[kind][name])

    return [kind for kind, names in sizes.items() if not all(holds(kind, name) for name in names)]


def _same_losses(origin: Mapping[str, str], request: Request, model: ir.Model) -> bool:
    """A file that names none has the loss that follows from the graph alone, with no doubt, and
    no price for clipping behind a function that levels off."""
    if request.objective is None:
        return True
    if "losses" in origin:
        return origin["losses"] == request.objective.kinds
    values = ir.convenience.create_value_mapping(model.graph)
    afters = [saturation_after(values[name]) for name in request.effects]
    is_priced = not any(isinstance(after, Levelling) and after.low < 0 for after in afters)
    return is_priced and find_objective(model, []).kinds.replace("?", "") == request.objective.kinds


def _only(request: Request, kinds: Collection[str]) -> Request:
    """The other kinds cost little. One backward pass gives both effects and covariances."""
    if "effects" not in kinds and "covariances" not in kinds:
        request = replace(request, effects=frozenset(), covariances=frozenset())
    fallback = request.fallback and _only(request.fallback, kinds)
    return replace(request, histograms="histograms" in kinds, fallback=fallback)


def _check_same_values(stored: Statistics, fresh: Statistics, watched: int) -> None:
    """Another release may simplify a model into another graph, but a tensor that keeps its name
    keeps its values. So the tensors that both have tell whether the model is the same.
    The file has `watched` tensors in all."""
    shared = stored.extremes.keys() & fresh.extremes.keys()
    for name in sorted(shared):
        ours, theirs = fresh.extremes[name], stored.extremes[name]
        gap = np.abs(np.subtract([ours.low, ours.high], [theirs.low, theirs.high])).max()
        if not gap <= _SAME_VALUES * ours.magnitude:
            raise CalibrationError(f"the model differs, as the values of '{name}' show")
    if 2 * len(shared) <= min(len(fresh.extremes), watched):
        raise CalibrationError("the model differs")


def _drop_stale_covariances(stored: Statistics, fresh: Statistics) -> None:
    """A layer that has taken over the arithmetic ahead of it reads other values, under its old
    name. Without a covariance, its weights are rounded to nearest."""
    for name in stored.covariances.keys() & stored.means.keys() & fresh.means.keys():
        ours, theirs = fresh.means[name].value, stored.means[name].value
        if not np.abs(ours - theirs).max() <= _SAME_VALUES * np.abs(ours).max(initial=1):
            del stored.covariances[name]


def _sizes(model: ir.Model, request: Request) -> dict[str, dict[str, Sizes]]:
    of_tensors: dict[str, Sizes] = {name: (count,) for name, count in request.channels.items()}
    sizes = dict.fromkeys(request.names(), of_tensors) | {"means": {}, "covariances": {}}
    layers = {name_of(node.outputs[0]): node for node in model.graph}
    for name in request.layers:
        weights = Weights.of(layers[name])
        assert weights is not None
        groups, _, inputs, *kernel = weights.filters.shape
        taps = math.prod(kernel) if layers[name].op_type == "Conv" else 1
        sizes["means"][name] = (groups * inputs, taps)
        sizes["covariances"][name] = (groups, inputs * taps)
    return {kind: {n: sizes[kind][n] for n in names} for kind, names in request.names().items()}


def _weights_fingerprint(model: ir.Model) -> str:
    """Of the layers' weights as they were read, whatever their names, order and layout."""
    weights = (constant_of(operand(node, 1)) for node in model.graph if is_layer(node))
    arrays = (np.ascontiguousarray(w, np.float32) for w in weights if w is not None)
    return str(sum(int(array.view(np.uint32).sum(dtype=np.uint64)) for array in arrays))


def _fingerprint(model: ir.Model) -> str:
    """Of what the graph computes and what its tensors are called, but not of any metadata."""
    digest = hashlib.sha256()

    def add(*facts: object) -> None:
        digest.update(json.dumps(facts).encode())

    def add_graph(graph: ir.Graph) -> None:
        add([[name_of(value), int(value.dtype or 0)] for value in graph.inputs])
        add(list(map(name_of, graph.outputs)))
        for name, value in sorted(graph.initializers.items()):
            if (tensor := value.const_value) is not None:
                add(name, int(tensor.dtype), tensor.shape.numpy())
                is_text = tensor.dtype == ir.DataType.STRING
                digest.update(b"\0".join(tensor.numpy().flat) if is_text else tensor.tobytes())
        for node in graph:
            ends = ([value and name_of(value) for value in s] for s in (node.inputs, node.outputs))
            add(node.domain, node.op_type, *ends)
            for name, found in sorted(node.attributes.items()):
                add(name)
                if found.type == ir.AttributeType.GRAPH:
                    add_graph(found.as_graph())
                else:
                    digest.update(ir.serde.serialize_attribute(found).SerializeToString())

    add(model.opset_imports.get(""))
    add_graph(model.graph)
    return digest.hexdigest()
