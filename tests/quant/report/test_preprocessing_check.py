import re
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from eightfold.datasets import Sample
from eightfold.quant import load_model
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.quant.report.causes import check_preprocessing
from eightfold.runtime import FloatExecutor
from support import float_networks
from support.float_networks import FloatBuilder

EXAMPLES = Path(__file__).parents[3] / "examples"
SCALINGS = {
    "0 to 1": ((0,), (255,)),
    "-1 to 1": ((127.5,), (127.5,)),
    "ImageNet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "raw": ((0,), (1,)),
    "Caffe": ((123.675, 116.28, 103.53), (1,)),
}
UNIT_SIZED = ["0 to 1", "-1 to 1", "ImageNet"]
f32 = np.float32


def photographs(seed, count=16):
    """Smooth, and mostly grey, with about the mean and the spread of real ones."""
    rng = np.random.default_rng(seed)
    coarse = rng.normal(115, 80, (count, 5, 5, 1)) + rng.normal(0, 25, (count, 5, 5, 3))
    images = map(Image.fromarray, coarse.clip(0, 255).astype(np.uint8))
    return np.stack([image.resize((16, 16), Image.Resampling.BICUBIC) for image in images])


PIXELS = photographs(0)
UNUSUAL = {
    "dark": PIXELS * 0.1,
    "bright": 255 - PIXELS * 0.25,
    "faded": 100 + PIXELS * 0.2,
    "harsh": (PIXELS > 115) * 255,
    "grey": PIXELS.mean(axis=3, keepdims=True).repeat(3, axis=3),
    "noise": np.random.default_rng(0).integers(0, 256, PIXELS.shape),
}


def scaled(pixels, mean, std):
    return ((pixels - np.array(mean)) / std).transpose(0, 3, 1, 2).astype(f32)


def check(model, scaling, pixels=PIXELS, as_arrays=False):
    mean, std = SCALINGS.get(scaling, scaling)
    samples = [Sample(str(n), {"x0": x[None]}) for n, x in enumerate(scaled(pixels, mean, std))]
    choice = None if as_arrays else plan_feeding(model, DataOptions(mean, std), 1)[1]
    return check_preprocessing(model, samples, choice, 1)


def check_folder(path, folder, scaling):
    model = load_model(path)
    feeder, choice = plan_feeding(model, DataOptions(*SCALINGS.get(scaling, scaling)), 1)
    return check_preprocessing(model, list(feeder.open(folder, "train").take(8)[0]), choice, 1)


def offered(result):
    """The mean and std of each pair of flags in the next step."""
    pairs = re.findall(r"--mean (\S+) --std (\S+)", result.next_step)
    return [tuple(tuple(map(float, text.split(","))) for text in pair) for pair in pairs]


def trained_on(scaling, first=None, folded=False, then="Relu", filters=16, seed=0):
    """A classifier whose BatchNorm statistics were measured on other images under `scaling`."""
    b = FloatBuilder(seed)
    y = b.layer(b.image(declared=["n", 3, 16, 16]), 3, filters, 3, then=first)
    inputs = scaled(photographs(1, 64), *SCALINGS.get(scaling, scaling))
    seen = FloatExecutor(b.model(y)).run({"x0": inputs})[y]
    mean, variance = seen.mean(axis=(0, 2, 3)), seen.var(axis=(0, 2, 3))
    beta = b.normal(filters, spread=0.5)
    if folded:
        gain = variance[:, None, None] ** -0.5
        y = b.node("Add", b.node("Mul", y, gain), (beta - mean * gain.ravel())[:, None, None])
    else:
        y = b.node("BatchNormalization", y, np.ones(filters, f32), beta, mean, variance)
    y = b.node("Clip", y, f32(0), f32(6)) if then == "Relu6" else b.node(then, y)
    return b.model(b.classify(b.layer(y, filters, 16, 3, then="Relu"), 16))


@pytest.mark.parametrize("filters", [4, 16])
@pytest.mark.parametrize("right", SCALINGS)
def test_batch_norm_names_the_right_scaling_in_every_mix_up(right, filters):
    model = trained_on(right, filters=filters)
    for used in SCALINGS:
        result = check(model, used)
        assert result.status == ("passed" if used == right else "warning"), used
        assert used == right or offered(result)[0] == SCALINGS[right]


@pytest.mark.parametrize("form", [{}, {"first": "Relu"}, {"folded": True, "then": "Relu6"}])
@pytest.mark.parametrize("right", SCALINGS)
def test_unusual_images_draw_no_warning(right, form):
    model = trained_on(right, **form)
    for kind, pixels in UNUSUAL.items():
        assert check(model, right, pixels).status != "warning", kind
        assert check(model, right, pixels, as_arrays=True).status != "warning", kind


def test_dark_images_do_not_hide_a_gross_error():
    assert offered(check(trained_on("0 to 1"), "raw", UNUSUAL["dark"]))[0] == SCALINGS["0 to 1"]


def test_a_pass_says_what_it_leaves_out():
    result = check(trained_on("ImageNet"), "ImageNet")
    assert "Channel order" in result.finding and result.next_step is None


@pytest.mark.parametrize("folded", [False, True])
def test_flags_on_the_scale_of_0_to_1_are_offered_times_255(folded):
    result = check(trained_on("-1 to 1", folded=folded), ((0.5,), (0.5,)))
    assert offered(result)[0] == SCALINGS["-1 to 1"]


def test_an_unusual_scaling_is_solved_for():
    (mean,), (std,) = offered(check(trained_on(((50,), (10,))), "0 to 1"))[0]
    assert mean == pytest.approx(50, abs=10) and std == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize(("right", "used"), [("0 to 1", "raw"), ("raw", "ImageNet")])
def test_batch_norm_behind_an_activation_shows_gross_errors(right, used):
    model = trained_on(right, first="Relu")
    assert check(model, right).status == "passed"
    assert offered(check(model, used))[0] == SCALINGS[right]


@pytest.mark.parametrize("then", ["Relu", "Relu6", "HardSwish"])
@pytest.mark.parametrize("right", SCALINGS)
def test_without_batch_norm_only_the_magnitude_is_judged(right, then):
    model = trained_on(right, folded=True, then=then)
    for used in SCALINGS:
        result = check(model, used)
        if (used in UNIT_SIZED) == (right in UNIT_SIZED):
            assert result.status == "not checked", used
        else:
            assert result.status == "warning" and SCALINGS[right] in offered(result), used


def test_a_network_trained_on_pixels_without_batch_norm_draws_no_warning():
    """Like Caffe's VGG, it has huge early responses, which its later weights bring down."""
    b = FloatBuilder()
    y = b.node("Mul", b.layer(b.layer(b.image(), 3, 16, 3, then="Relu"), 16, 16), f32(0.05))
    result = check(b.model(b.classify(y, 16)), "Caffe")
    assert result.status == "not checked" and SCALINGS["0 to 1"] in offered(result)


def test_a_network_from_pixels_to_pixels_draws_no_warning():
    b = FloatBuilder()
    model = b.model(b.layer(b.layer(b.image(), 3, 16, 3, then="Relu"), 16, 3, 3))
    assert check(model, "raw").status == "not checked"


@pytest.mark.parametrize(
    "family",
    ["mobilenet_v3", "efficientnet", "shufflenet", "squeezenet", "densenet", "yolo", "u_net"],
)
def test_random_weights_draw_a_warning_only_for_pixel_sized_input(family):
    b = FloatBuilder()
    model = b.model(*getattr(float_networks, family)(b))
    for used in UNIT_SIZED:
        assert check(model, used).status == "not checked"
    assert offered(check(model, "raw")).count(SCALINGS["0 to 1"]) == 1


@pytest.mark.parametrize("filters", [2, 4, 8, 32])
def test_made_up_statistics_are_not_believed(filters):
    for seed in range(5):
        b = FloatBuilder(seed)
        y = b.node("Relu", b.batch_norm(b.layer(b.image(), 3, filters, 3), filters))
        for used in UNIT_SIZED:
            assert check(b.model(y), used).status == "not checked"


def test_arrays_are_recognised_by_their_range():
    model = trained_on("0 to 1")
    assert check(model, "0 to 1", as_arrays=True).status == "passed"
    result = check(model, "raw", as_arrays=True)
    assert "raw pixels" in result.finding and offered(result)[0] == SCALINGS["0 to 1"]


def test_data_other_than_images_is_compared_with_batch_norm():
    b = FloatBuilder()
    rows = b.normal(64, 1, 12)
    weights = b.normal(12, 16) * b.rng.uniform(0.2, 5, 16).astype(f32)
    y = b.node("MatMul", b.float_input(rows[0]), weights)
    seen, ones = rows[:, 0] @ weights, np.ones(16, f32)
    model = b.model(b.node("BatchNormalization", y, ones, ones, seen.mean(0), seen.var(0)))
    for gain, status in [(1, "passed"), (3, "not checked"), (100, "warning"), (0.01, "warning")]:
        samples = [Sample("row", {"x0": row * f32(gain)}) for row in rows[:32]]
        assert check_preprocessing(model, samples, None, 1).status == status


def test_blank_samples_and_integer_inputs_are_not_checked():
    assert "blank" in check(trained_on("raw", folded=True), "raw", PIXELS * 0).finding
    b = FloatBuilder()
    pixels = np.ones((1, 3, 8, 8), np.uint8)
    model = b.model(b.layer(b.node("Cast", b.float_input(pixels), to=1), 3, 4, then="Relu"))
    result = check_preprocessing(model, [Sample("a", {"x0": pixels})], None, 1)
    assert result.status == "not checked"


def test_the_example_is_offered_the_values_in_its_metadata():
    files = EXAMPLES / "digits.onnx", EXAMPLES / "digits" / "calib"
    assert check_folder(*files, (None, None)).status == "passed"
    assert offered(check_folder(*files, "raw"))[0] == ((78,), (80,))


@pytest.mark.parametrize("extension", ["onnx", "xml"])
def test_resnet18_on_raw_pixels(reference_models, shared, extension):
    files = reference_models / f"resnet18-flowers.{extension}", shared / "flowers102" / "train"
    assert check_folder(*files, "ImageNet").status != "warning"
    result = check_folder(*files, "raw")
    assert result.status == "warning" and offered(result)[0] == SCALINGS["ImageNet"]


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("mbnet128_0.25_f.tflite", "-1 to 1", "raw"),
        ("selfie_segmentation_landscape.onnx", "0 to 1", "raw"),
        ("version-RFB-320.onnx", "-1 to 1", "ImageNet"),
        ("landmarks-regression-retail-0009.xml", "raw", "0 to 1"),
    ],
)
def test_wild_models(shared, file, right, wrong):
    files = shared / "wild" / file, shared / "scenes" / "calib"
    assert check_folder(*files, right).status != "warning"
    result = check_folder(*files, wrong)
    assert result.status == "warning" and offered(result)[0] == SCALINGS[right]


def test_a_detector_is_not_taken_for_a_maker_of_images():
    b = FloatBuilder()
    boxes = b.layer(b.layer(b.image(), 3, 16, 3, then="Relu"), 16, 4)
    model = b.model(b.reshape(boxes, 1, -1, 4))
    model.graph.outputs[0].shape = ir.Shape([1, 256, 4])
    assert check(model, "raw").status == "warning"


def test_values_that_are_not_finite_are_not_checked():
    pixels = np.where(PIXELS > 200, np.nan, PIXELS)
    for folded in False, True:
        assert check(trained_on("raw", folded=folded), "raw", pixels).status == "not checked"
