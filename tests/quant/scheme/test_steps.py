"""Each step of the scheme, on small networks that need it."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.datasets import Sample
from eightfold.quant.passes import simplify
from eightfold.quant.scheme.calibration import Settings, calibrate
from eightfold.quant.scheme.equalise import equalised_weights
from eightfold.quant.scheme.holdout import Holdout
from eightfold.quant.scheme.partition import partition
from eightfold.quant.scheme.pixels import Normalisation
from eightfold.quant.scheme.plan import Recipe
from eightfold.quant.scheme.quantizer import Quantizer
from eightfold.quant.scheme.search import NO_HARM, PROOF, SOME_GAIN, Search, steps_for
from eightfold.quant.scheme.ties import FIXED, find_ties
from eightfold.runtime import FloatExecutor, Session
from eightfold.runtime.graph.building import Builder
from eightfold.runtime.graph.nodes import constant_of, name_of
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.oracles import assert_close, random_inputs, run_onnxruntime
from support.random_graphs import random_graph

f32 = np.float32


def samples_of(arrays):
    return [Sample(str(number), x, None) for number, x in enumerate(arrays)]


def quantized(model, arrays, **settings):
    return Quantizer(model, samples_of(arrays), len(arrays), Settings(**settings)).best


def outputs_of(runner, arrays):
    return np.array([next(iter(runner.run(x).values())) for x in arrays])


def fidelity(model, candidate, arrays):
    return sqnr_db(outputs_of(Session(candidate), arrays), outputs_of(FloatExecutor(model), arrays))


def residual_network(blocks=3):
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 16, 3, then="Relu")
    for _ in range(blocks):
        branch = b.node("Mul", b.layer(b.layer(x, 16, 16, 3, then="Relu"), 16, 16), f32(0.4))
        x = b.node("Relu", b.node("Add", x, branch))
    return b, simplify(b.model(b.layer(x, 16, 4)))


def seeds(count, suits):
    return [seed for seed in range(count) if suits(partition(simplify(random_graph(seed))))]


def with_factors(model, spread, seed=0):
    """Scales every channel that can be scaled. Returns how many could."""
    parts, builder = partition(model), Builder(model.graph)
    ties = find_ties(parts)
    drawn = np.exp(np.random.default_rng(seed).uniform(0, np.log(spread), ties.count))
    drawn[FIXED] = 1
    factors = {value: drawn[ids] for value, ids in ties.factor_of.items() if ids.any()}
    for layer in parts.layers:
        equalised_weights(layer, parts, factors).store(layer, builder)
    return ties.count - 1


def test_a_residual_group_shares_its_factors_and_stays_exact_in_float():
    b, model = residual_network()
    x = b.samples(1)[0]
    expected = run_onnxruntime(ir.to_proto(model), x)
    assert with_factors(model, 100) == 16 + 3 * 16
    assert_close(run_onnxruntime(ir.to_proto(model), x), expected, 1e-5)


# A Clip's bound moves into the encoding, which a float graph does not have.
@pytest.mark.parametrize(
    "seed", seeds(30, lambda p: all(s.ceiling > 1e9 for s in p.activations.values()))
)
def test_equalisation_is_exact_in_float_on_random_graphs(seed):
    model = simplify(random_graph(seed))
    x = random_inputs(model)
    expected = run_onnxruntime(ir.to_proto(model), x)
    with_factors(model, 30, seed)
    assert_close(run_onnxruntime(ir.to_proto(model), x), expected)


@pytest.mark.parametrize("seed", seeds(16, lambda parts: parts.layers))
def test_random_graphs_stay_close_to_float(seed):
    model = random_graph(seed)
    arrays = [random_inputs(model, number) for number in range(20)]
    got = outputs_of(Session(quantized(model, arrays[:16]).model), arrays[16:])
    wanted = outputs_of(FloatExecutor(model), arrays[16:])
    assert np.linalg.norm(got - wanted) <= 0.1 * np.linalg.norm(wanted)


def test_equalisation_repairs_channels_of_unlike_sizes():
    b, model = residual_network()
    with_factors(model, 30)
    default, fast = (quantized(model, b.samples(48), effort=e) for e in ("default", "fast"))
    assert {step.name: step.kept for step in default.steps}["equalisation"]
    tests = b.samples(8, seed=1)
    assert fidelity(model, default.model, tests) > fidelity(model, fast.model, tests) + 10


def test_saturation_still_does_a_clip_s_work_after_equalisation():
    b = FloatBuilder()
    sizes = np.geomspace(0.05, 5, 16, dtype=f32)[:, None, None]
    y = b.node("Clip", b.node("Mul", b.layer(b.image(), 3, 16, 3), sizes), f32(0), f32(6))
    model = b.model(b.node("Conv", y, b.normal(4, 16, 1, 1) / sizes.clip(max=2)))
    result = quantized(model, b.samples(20))
    assert "Clip" not in [node.op_type for node in result.model.graph]
    assert fidelity(model, result.model, b.samples(8, seed=1)) > 30


def test_sums_along_a_residual_path_need_no_rounding():
    b = FloatBuilder()
    x = b.image()
    path = b.layer(x, 3, 16, 3)
    for _ in range(2):
        path = b.node("Add", path, b.layer(x, 3, 16, 3))
    model = b.model(b.layer(path, 16, 4))
    result = quantized(model, b.samples(20))
    adds = [node for node in result.model.graph if node.op_type == "Add"]
    assert len(adds) == 2
    for add in adds:
        step = constant_of(add.outputs[0].consumers()[0].inputs[1])
        assert {float(constant_of(v.producer().inputs[1]) / step) for v in add.inputs} <= {1, 2, 4}


def test_fitting_biases_in_order_removes_the_error_of_a_resting_channel():
    b = FloatBuilder()
    weights = np.concatenate([b.normal(1, 3, 1, 1), np.zeros((7, 3, 1, 1), f32)])
    resting = b.node("Conv", b.image(), weights, b.normal(8))
    model = simplify(b.model(b.node("Conv", resting, b.normal(4, 8, 1, 1))))
    arrays = b.samples(20)
    calibrated = calibrate(model, samples_of(arrays), 20, Settings("best"))
    plan, wanted = calibrated.planner.plan(Recipe()), outputs_of(FloatExecutor(model), arrays)
    before, after = (
        np.abs(
            (outputs_of(Session(calibrated.rewrite(p)), arrays) - wanted).mean(axis=(0, 1, 3, 4))
        )
        for p in (plan, calibrated.correct_drift(plan))
    )
    assert after.max() < 0.1 * before.max()


@pytest.mark.parametrize(("count", "is_tried"), [(23, False), (24, True)])
def test_biases_are_fitted_in_order_only_with_samples_to_check_it_on(count, is_tried):
    b, model = residual_network(blocks=1)
    steps = quantized(model, b.samples(count), effort="best").steps
    assert any(step.name == "biases fitted in order" for step in steps) == is_tried


@pytest.mark.parametrize("effort", ["default", "best"])
def test_the_result_is_the_last_plan_kept_and_the_first_is_the_fast_one(effort):
    b, model = residual_network(blocks=1)
    result = quantized(model, b.samples(36), effort=effort)
    assert len(result.held_back) == 6
    figures = [step.divergence for step in result.steps if step.kept]
    held = [sample.inputs for sample in result.held_back]
    measured, fast = (
        np.mean([10 ** (-fidelity(model, candidate.model, [x]) / 20) for x in held]) ** 2
        for candidate in (result, quantized(model, b.samples(36), effort="fast"))
    )
    assert (measured, fast) == pytest.approx((figures[-1], figures[0]), rel=1e-3)
    assert measured < fast


@pytest.mark.parametrize(
    ("figures", "kept", "winner"),
    [
        ([5, 4, 3, 2], [1, 1, 1, 1], Recipe(True, True, True)),
        ([5, 4, 3, 3.1], [1, 1, 1, 0], Recipe(False, True, True)),
        ([5, 4, 6, 3, 7], [1, 1, 0, 1, 0], Recipe(True, True, False)),
        ([5, 4, 6, 3, 2], [1, 1, 1, 1, 1], Recipe(True, True, True)),
        ([5, 6, 6, 6, 6], [1, 0, 0, 0, 0], Recipe()),
    ],
)
def test_a_step_is_kept_only_where_it_measures_better(figures, kept, winner):
    measured = iter(figures)
    steps = steps_for("default", chooses_ranges=True)
    search = Search("base", lambda recipe: recipe, lambda _: np.full(4, next(measured)))
    for name, changes in steps.items():
        search.take(name, changes)
    search.take_together(steps)
    assert (search.best, [step.kept for step in search.steps]) == (winner, kept)
    assert next(measured, None) is None


@pytest.mark.parametrize(
    ("roots", "cleared"),
    [
        ([0.5, 0.6, 0.5, 0.6], [NO_HARM, SOME_GAIN, PROOF]),
        ([0.1, 1.1, 1.1, 1.1], [NO_HARM, SOME_GAIN]),
        ([0.99, 0.99, 0.99, 0.99], [NO_HARM]),
        ([0.8, 1.3, 0.9, 1.1], [NO_HARM]),
        ([1.1, 1.2, 1.1, 1.2], []),
    ],
    ids=["better", "better on one sample", "barely better", "worse by chance", "worse"],
)
def test_a_difference_within_chance_neither_drops_a_step_nor_proves_it(roots, cleared):
    for hurdle in (NO_HARM, SOME_GAIN, PROOF):
        search = Search("base", lambda _: np.ones(4), np.square)
        assert search.offer("step", np.array(roots), hurdle) == (hurdle in cleared)


def test_too_few_samples_to_hold_any_back_are_called_out():
    b, model = residual_network(blocks=1)
    result = quantized(model, b.samples(16))
    assert result.held_back == []
    assert "too few to hold any back" in result.warnings[0]


@pytest.mark.parametrize("known", [True, False])
def test_what_is_set_aside_is_bounded(known):
    holdout = Holdout(5000 if known else None, 48)
    fitted = {sample.name for sample in holdout.to_fit(Sample(str(n), {}) for n in range(5000))}
    assert (len(holdout.held_back), len(holdout.rerun), len(fitted)) == (32, 48, 4968)
    assert fitted.isdisjoint(sample.name for sample in holdout.held_back)
    assert fitted.issuperset(sample.name for sample in holdout.rerun)


def test_the_bytes_do_not_depend_on_the_threads():
    b, model = residual_network(blocks=1)
    results = (quantized(model, b.samples(30), threads=threads) for threads in (1, 2, 7))
    assert len({ir.to_proto(result.model).SerializeToString() for result in results}) == 1


@pytest.mark.parametrize("padding", [{"pads": [1, 0, 1, 2]}, {"auto_pad": "SAME_UPPER"}, {}])
@pytest.mark.parametrize("mean", [(124, 116, 104), (127, 127, 127), (0, 0, 0)])
def test_pixels_lose_nothing_on_their_way_in(mean, padding):
    b, std = FloatBuilder(), (58.4, 57.1, 57.4)
    weights = np.zeros((3, 3, 3, 3), f32)
    weights[range(3), range(3), range(3), range(3)] = 1  # exact in int8
    model = b.model(b.node("Conv", b.image(), weights, strides=[2, 2], **padding))
    pixels = b.rng.integers(0, 256, (4, 1, 3, 16, 16))
    images = (pixels - np.reshape(mean, (3, 1, 1))) / np.reshape(std, (3, 1, 1))
    arrays = [{"x0": image.astype(f32)} for image in images]
    normalisations = {"x0": Normalisation(mean, std, axis=1)}
    result = quantized(model, arrays, effort="fast", normalisations=normalisations)
    assert fidelity(model, result.model, arrays) > 100
    assert result.float_ops == Session(result.model).float_nodes == []


def test_arrays_that_are_not_pixels_get_an_ordinary_range():
    b, model = residual_network(blocks=0)
    normalisations = {"x0": Normalisation((128,) * 3, (128,) * 3, axis=1)}
    for first in (b.samples(1)[0], {"x0": np.zeros((1, 3, 16, 16), f32)}):
        result = quantized(
            model, [first, *b.samples(9)], effort="fast", normalisations=normalisations
        )
        assert fidelity(model, result.model, b.samples(9)) > 30


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_tiny_and_dead_filters_give_their_bias(effort):
    b = FloatBuilder()
    weights = b.normal(8, 3, 3, 3, spread=0.2) * f32([1e-8, 1e-8, 0, 1e-30, 1, 1, 1, 1]).reshape(
        -1, 1, 1, 1
    )
    x = b.image()
    y = b.node("Conv", x, weights, f32([3, -3, 1, -2, 0, 0, 0, 0]))
    never_on = b.node("Relu", b.node("Conv", x, 0 * weights, np.full(8, -1, f32)))
    y = b.node("Conv", b.node("Add", y, never_on), np.eye(8, dtype=f32)[..., None, None])
    result = quantized(b.model(y), b.samples(30), effort=effort)
    scales = [v for v in result.model.graph.initializers.values() if name_of(v).endswith("scale")]
    assert scales
    assert all(np.finfo(f32).tiny < s < np.inf for v in scales for s in constant_of(v).ravel())
    got = outputs_of(Session(result.model), b.samples(2, seed=1))[:, 0, :4]
    assert np.abs(got - f32([3, -3, 1, -2])[:, None, None]).max() < 0.1
    assert [dead for dead, _ in result.dead_channels.values()][:2] == [4, 8]
