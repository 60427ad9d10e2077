"""Runs the float graph on one sample and measures it."""

import math

import numpy as np
import onnx_ir as ir

from ..datasets import Sample
from ..runtime import FloatExecutor
from ..runtime.graph.nodes import attribute, is_op, name_of
from ..runtime.graph.windows import Taps, Window
from .backward import backpropagate, tensors_for_backward
from .distribution import Extremes, Histogram, Spread
from .effect import Effect
from .errors import CalibrationError
from .moments import Mixtures, PatchMean
from .outputs import float_outputs
from .saturation import saturation_after
from .statistics import Request, Statistics
from .summaries import Summaries
from .tasks import find_objective
from .tensors import Tensors, array_of


class Observer:
    """`observe` may be called from several threads at once."""

    def __init__(self, model: ir.Model, request: Request, lean: bool = False) -> None:
        self._model, self._request = model, request
        self._values = ir.convenience.create_value_mapping(model.graph)
        self._outputs = list(map(name_of, float_outputs(model)))
        self._objective = request.objective or find_objective(model, [])
        self._saturations = {
            name: after
            for name in request.effects
            if (after := saturation_after(self._values[name]))
        }
        # By result, the last tensor on the way back that needs its gradient.
        felt = [
            v.name for n in reversed(model.graph) for v in n.outputs if v.name in self._saturations
        ]
        felt += [v.name for v in model.graph.inputs if v.name in self._saturations]
        self._last_felt = {self._saturations[name].result: name for name in felt if name}
        self._summaries = summaries = Summaries(model, request)
        wanted = [n for n in request.channels if request.histograms or n not in summaries.watched]
        wanted += [name_of(value) for value in model.graph.outputs]
        self._layers = {
            name: _producer(self._values[name])
            for name in request.layers
            if name in request.covariances or name not in summaries.layers
        }
        wanted += [name_of(layer.inputs[0]) for layer in self._layers.values()]
        # Which tensors are outputs decides what onnxruntime fuses, and so how it rounds. Asking for
        # the same ones every time makes each statistic independent of which others are requested.
        backward = request.effects or request.covariances
        wanted += request.channels if backward or request.spreads else []
        wanted += [n for n in tensors_for_backward(model) if backward or n not in summaries.watched]
        wanted = [name for name in wanted if not self._values[name].is_graph_input()]
        outputs = list(dict.fromkeys([*wanted, *summaries.outputs]))
        self._executor = FloatExecutor(summaries.model, outputs=outputs, lean=lean)

    def observe(self, index: int, sample: Sample) -> tuple[Statistics, dict[str, Mixtures]]:
        """The sample's statistics, and what it adds to each layer's covariance."""
        request, summaries, random = self._request, self._summaries, np.random.default_rng(index)
        tensors = dict(sample.inputs) | self._executor.run(sample.inputs)
        statistics = Statistics(samples=1)
        statistics.extremes = {n: self._extremes(n, tensors, sample) for n in request.channels}
        magnitudes = {name: found.magnitude for name, found in statistics.extremes.items()}
        ends = [tensors[name] for name in (*sample.inputs, *self._outputs)]
        if not all(map(_is_finite, [*ends, np.array([*magnitudes.values()])])):
            raise not_finite(self._model, sample)
        statistics.spreads = {
            name: Spread.of(request.by_channel(name, tensors[name]), statistics.extremes[name])
            for name in request.spreads
        }
        if request.histograms:
            statistics.histograms = {n: Histogram.of(tensors[n], m) for n, m in magnitudes.items()}

        def read_by(name: str) -> tuple[np.ndarray, Taps]:
            return layer_input(self._layers[name], array_of(self._layers[name].inputs[0], tensors))

        for name in request.layers:
            summarised = name in summaries.layers
            mean = summaries.mean(name, tensors) if summarised else PatchMean.of(*read_by(name))
            statistics.means[name] = mean
        if not (request.effects or request.covariances):
            return statistics, {}

        def mix(name: str, gradient: np.ndarray | None) -> Mixtures:
            return _mixtures(self._layers[name], *read_by(name), gradient, random)

        mixtures: dict[str, Mixtures] = {}
        behind: Tensors = {}
        with np.errstate(all="ignore"):
            for name, gradient in backpropagate(self._model, self._objective, tensors, random):
                if name in self._last_felt:
                    behind[name] = gradient
                if name in request.covariances:
                    mixtures[name] = mix(name, gradient)
                if name in request.effects:
                    effect = self._effect(name, tensors, gradient, behind, magnitudes[name])
                    if effect.is_finite:
                        statistics.effects[name] = effect
        unreached = sorted(request.covariances - mixtures.keys())
        return statistics, mixtures | {name: mix(name, None) for name in unreached}

    def _effect(
        self, name: str, tensors: Tensors, gradient: np.ndarray, behind: Tensors, magnitude: float
    ) -> Effect:
        x, after, felt = tensors[name], self._saturations.get(name), ()
        if after is not None and after.result in behind:
            felt = after.felt(x, behind[after.result], tensors)
            if name == self._last_felt[after.result]:
                del behind[after.result]
        x, gradient, *felt = (self._request.by_channel(name, a) for a in (x, gradient, *felt))
        return Effect.of(x, gradient, magnitude, (felt[0], felt[1]) if felt else None)

    def _extremes(self, name: str, tensors: Tensors, sample: Sample) -> Extremes:
        parts = self._summaries.watched.get(name)
        if not tensors[parts[0] if parts else name].size:
            raise CalibrationError(
                f"tensor '{name}' is empty on sample {sample.name}, which integer layers do "
                "not allow.\nLeave the layers beside it in float, with --keep-float."
            )
        if parts:
            return self._summaries.extremes(name, tensors)
        return Extremes.of(self._request.by_channel(name, tensors[name]))


def _mixtures(
    layer: ir.Node,
    x: np.ndarray,
    taps: Taps,
    gradient: np.ndarray | None,
    random: np.random.Generator,
) -> Mixtures:
    groups, parts = attribute(layer, "group", 1), []
    if gradient is not None and layer.op_type != "Conv":
        gradient = _features_first(gradient)
    for at, image in enumerate(x):
        own = (
            None if gradient is None else gradient[at].reshape(groups, -1, math.prod(taps.outputs))
        )
        parts.append(Mixtures.of(taps, image, groups, own, random))
    return Mixtures.joined(parts)


def _features_first(x: np.ndarray) -> np.ndarray:
    return x.reshape(1, -1, x.shape[-1]).swapaxes(1, 2)


def layer_input(layer: ir.Node, x: np.ndarray) -> tuple[np.ndarray, Taps]:
    """The layer's input `x` as [batch, channel, *space], and the window of its weights."""
    if layer.op_type == "Conv":
        return x, Window.of(layer, array_of(layer.inputs[1], {}).shape[2:]).over(x.shape[2:])
    # The taps of a ConvTranspose write. Like a dense layer's weights, each reads one position.
    x = x.reshape(*x.shape[:2], -1) if layer.op_type == "ConvTranspose" else _features_first(x)
    return x, Taps(x.shape[2:], x.shape[2:], (1,), (1,), (1,), (0,))


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def not_finite(model: ir.Model, sample: Sample) -> CalibrationError:
    """The error for a sample on which some tensor is NaN or infinite, naming the first."""
    for name, array in sample.inputs.items():
        if not _is_finite(array):
            return CalibrationError(
                f"input '{name}' of sample {sample.name} holds NaN or infinity.\n"
                "Check how the sample was preprocessed, or leave it out."
            )
    makers = {value.name: node for node in model.graph for value in node.outputs if value.name}
    tensors = FloatExecutor(model, outputs=list(makers)).run(sample.inputs)
    faulty = [name for name, array in tensors.items() if not _is_finite(array)]
    for node in (makers[name] for name in faulty if is_op(makers[name], "Softmax")):
        scores = tensors.get(name_of(node.inputs[0]))
        if scores is not None and np.isneginf(scores).all(attribute(node, "axis", -1)).any():
            return CalibrationError(
                f"on sample {sample.name}, a mask hides every key from Softmax node "
                f"'{name_of(node)}', so the float model gives NaN.\n"
                "Check which way round the mask is, or leave the sample out."
            )
    name = next(iter(faulty), None)
    if name is None:
        return CalibrationError(
            f"on sample {sample.name}, the model's values grow too large to add up in float32.\n"
            "Check its weights and the preprocessing, or leave the sample out."
        )
    return CalibrationError(
        f"tensor '{name}' (from {makers[name].op_type} node '{makers[name].name or name}') is "
        f"NaN or infinite on sample {sample.name}, whose input is finite.\n"
        "Check that node's weights and the preprocessing, or leave the sample out."
    )
