"""`--stats FILE`: saves the statistics, or takes them from a run on the same model and samples."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import onnx_ir as ir

from ...calib import CalibrationError
from ...calib.statistics import Request, Statistics
from ...calib.stored import NotOursError, Sizes, Stored, damaged, encode
from ...datasets import Sample
from ...datasets.downloads import failed_download
from ..destinations import check_destinations
from ..formats.drafts import write_together
from ..graph import name_of
from ..weights import Weights

_NEEDED_FOR = {
    "effects": "the effects that --effort default and best need without --ranges",
    "covariances": "the covariances that --effort default and best need",
    "histograms": "the histograms that this --ranges needs",
}


class StatsFile:
    """Every sample goes through `note`, and then comes `load` if it `exists`, or else `save`.

    All that can be refused without the samples is refused on opening.
    """

    def __init__(
        self, path: Path, model: ir.Model, request: Request, preprocessing: str, flags: str
    ) -> None:
        """`flags` are those that decided `request`, for a later run's messages."""
        self._path, self._model, self._request = path, model, request
        self._origin = {
            "eightfold": version("eightfold"),
            "flags": flags,
            "model": _fingerprint(model),
            "preprocessing": preprocessing,
        }
        self._samples, self._count = hashlib.sha256(), 0
        self.exists = os.path.lexists(path)
        if self.exists:
            with self._opened():
                pass
        else:
            check_destinations([path], [])

    def note(self, sample: Sample, is_held_back: bool) -> None:
        """Only the numbers count, so the files may move and their labels change."""
        self._count += 1
        for name, array in sorted(sample.inputs.items()):
            self._samples.update(
                json.dumps([is_held_back, name, array.dtype.str, array.shape]).encode()
            )
            self._samples.update(array.tobytes())

    def save(self, statistics: Statistics) -> None:
        if os.path.lexists(self._path):
            raise CalibrationError(
                f"{self._path} appeared during calibration, and was left as it is.\n"
                "Rerun to use it, or give --stats another name."
            )
        kinds = [kind for kind, names in self._request.names().items() if names]
        write_together({self._path: encode(statistics, kinds, self._origin | self._seen())})

    def load(self) -> Statistics:
        with self._opened() as stored:
            ours, theirs = self._seen(), stored.origin
            if theirs.get("count") != ours["count"]:
                raise CalibrationError(
                    f"the images differ: it was made from {theirs.get('count')} samples, and this "
                    f"run has {ours['count']} (see --calib and --limit)"
                )
            if theirs.get("samples") != ours["samples"]:
                raise CalibrationError("the images differ, in their content or their order")
            return stored.read(_sizes(self._model, self._request))

    def _seen(self) -> dict[str, str]:
        return {"count": str(self._count), "samples": self._samples.hexdigest()}

    @contextmanager
    def _opened(self) -> Iterator[Stored]:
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
                stored = Stored(file)
                _check_origin(stored.origin, self._origin)
                _check_holds(stored, self._request)
                yield stored
            except NotOursError:
                raise not_ours from None
            except CalibrationError as error:
                raise CalibrationError(
                    f"the statistics in {path} cannot be used: {error}.\n"
                    "Delete the file or give --stats another name, and they are measured again."
                ) from error


def _check_origin(theirs: Mapping[str, str], ours: Mapping[str, str]) -> None:
    faults = []
    if theirs.get("model") != ours["model"]:
        release = theirs.get("eightfold")
        doubt = (
            "" if release == ours["eightfold"] else f", or eightfold {release} read it otherwise"
        )
        faults.append(f"the model differs{doubt}")
    if (before := theirs.get("preprocessing")) != (now := ours["preprocessing"]):
        faults.append(f"the preprocessing differs (it was {before or 'none'}, now {now or 'none'})")
    if faults:
        raise CalibrationError(" and ".join(faults))


def _check_holds(stored: Stored, request: Request) -> None:
    asked = request.names()
    if lacking := [text for k, text in _NEEDED_FOR.items() if asked[k] and k not in stored.kinds]:
        made = stored.origin.get("flags")
        raise CalibrationError(f"it was made with {made}, and lacks {' and '.join(lacking)}")
    if stored.is_partial:
        asked = (request.fallback or request).names()
        if any(stored.places[kind].keys() != set(asked[kind]) for kind in ("extremes", "means")):
            raise CalibrationError(
                "some tensors were empty or not finite when it was made, so it serves only the "
                "same --keep-float and formats"
            )
    for kind, names in asked.items():
        # A tensor that no gradient reaches has no effect.
        if kind != "effects" and (absent := set(names) - stored.places[kind].keys()):
            raise damaged(f"it has no {kind} for '{min(absent)}'")


def _sizes(model: ir.Model, request: Request) -> dict[str, dict[str, Sizes]]:
    of_tensors: dict[str, Sizes] = {
        name: (channels,) for name, channels in request.channels.items()
    }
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
