import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

from eightfold.datasets import DataError
from eightfold.quant import load_model
from eightfold.quant.formats.common.metadata import PREPROCESSING_KEY, stored_form
from eightfold.quant.inputs.feeding import plan_feeding
from eightfold.quant.inputs.preprocessing import DataOptions
from eightfold.runtime import ModelError
from support.commands import tiny_cnn

IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
RAW, UNIT, SIGNED = (((m,) * 3, (s,) * 3) for m, s in ((0, 1), (0, 255), (127.5, 127.5)))
UNIT_MEAN, UNIT_STD = np.divide(IMAGENET, 255)


def choose(model=None, **options):
    model = model or tiny_cnn()
    model = model if isinstance(model, ir.Model) else ir.from_proto(model)
    return plan_feeding(model, DataOptions(**options), threads=1)[1]


def normalisation(model=None, **options):
    chosen = choose(model, **options).preprocessing
    return chosen.mean, chosen.std


def info(**values):
    return {f"model_info.{key}": value for key, value in values.items()}


@pytest.mark.parametrize(
    ("opening", "wanted"),
    [
        ([], IMAGENET),
        ([("Sub", 127.5), ("Div", 127.5)], RAW),
        ([("Div", 255)], RAW),
        ([("Mul", 2 / 255), ("Add", -1)], RAW),
        ([("Sub", (104, 117, 123))], RAW),
        ([("Div", 255), ("Sub", UNIT_MEAN), ("Div", UNIT_STD)], RAW),
        ([("BatchNormalization", [1] * 3, [0] * 3, [120] * 3, [4000] * 3)], RAW),
        ([("Sub", UNIT_MEAN), ("Div", UNIT_STD)], UNIT),
        ([("Mul", 2), ("Sub", 1)], UNIT),
        ([("Mul", 255)], UNIT),
        ([("Add", 1), ("Mul", 127.5)], SIGNED),
        ([("Mul", UNIT_STD / 0.5), ("Add", (UNIT_MEAN - 0.5) / 0.5)], IMAGENET),
        ([("Mul", 0)], IMAGENET),
    ],
)
@pytest.mark.parametrize("shape", [(1, 3, 16, 16), (1, 16, 16, 3)])
def test_the_opening_of_the_graph_tells_the_range(opening, wanted, shape):
    assert normalisation(tiny_cnn(shape, opening)) == wanted


def test_flags_beat_metadata_which_beats_the_graph():
    hints = info(mean_values="1 2 3", scale_values="50", resize_type="fit_to_window_letterbox")
    model = tiny_cnn(opening=[("Div", 255)], metadata=hints | info(pad_value="114"))
    assert normalisation(model) == ((1, 2, 3), (50, 50, 50))
    assert normalisation(model, std=255) == UNIT
    choice = choose(model, mean=(4, 5, 6))
    assert (choice.preprocessing.resize, choice.preprocessing.pad_value) == ("letterbox", 114)
    assert "given" in choice.why["normalisation"] and "metadata" in choice.why["resize"]


def test_metadata_follows_the_inputs_channels():
    model = tiny_cnn(metadata=info(mean_values="104 117 123"))
    assert normalisation(model, bgr=True) == ((123, 117, 104), (1, 1, 1))


@pytest.mark.parametrize(("embedded", "bgr", "wanted"), [("NO", False, UNIT), ("YES", True, RAW)])
def test_model_api_reverses_from_bgr(embedded, bgr, wanted):
    hints = info(reverse_input_channels="YES", scale_values="255", embedded_processing=embedded)
    assert choose(tiny_cnn(metadata=hints)).preprocessing.bgr == bgr
    assert normalisation(tiny_cnn(metadata=hints)) == wanted


def test_an_integer_input_gets_raw_pixels():
    model = tiny_cnn(input_type=TensorProto.UINT8, metadata=info(mean_values="127.5"))
    assert normalisation(model) == RAW


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "crop"),
        ({"ending": "Softmax"}, "crop"),
        ({"ending": "Sigmoid"}, "stretch"),
        ({"classes": None}, "stretch"),
    ],
)
def test_only_classifiers_are_cropped(options, wanted):
    assert choose(tiny_cnn(**options)).preprocessing.resize == wanted


def test_a_classifier_with_no_declared_output_shape():
    model = tiny_cnn()
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert plan_feeding(ir.from_proto(model), DataOptions(), 1)[0].classes.count == 4


def test_what_is_stored_is_chosen_again():
    shape = ("n", 3, "h", "w")
    given = {"mean": (1, 2, 3), "std": 7, "resize": "letterbox", "bgr": True}
    first = choose(tiny_cnn(shape), input_shape=(1, 3, 40, 48), **given).preprocessing
    model = tiny_cnn(
        shape, metadata={PREPROCESSING_KEY: stored_form(first), **info(mean_values="9")}
    )
    assert choose(model).preprocessing == first
    assert choose(model, input_shape={"x": (1, 3, 8, 8)}).preprocessing.input.shape == (1, 3, 8, 8)
    assert choose(model, bgr=False).preprocessing.bgr is False


def test_means_on_the_wrong_scale_draw_a_warning():
    assert "by 255" in choose(mean=UNIT_MEAN, std=UNIT_STD).warnings[0]
    assert choose(mean=0, std=1).warnings == []


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, {"std": (1, 0, 1)}, "not above 0"),
        ({}, {"mean": (1, 2)}, "one or three"),
        ({"shape": (1, 1, 16, 16)}, {"mean": (1, 2, 3)}, "grey"),
        ({}, {"input_shape": (1, 3, 32, 32)}, "does not fit"),
        ({}, {"input_shape": {"image": (1, 3, 16, 16)}}, "'x'"),
        ({"classes": None}, {"classes": "names.txt"}, "needs a classifier"),
        ({"metadata": info(mean_values="a b c")}, {}, "not numbers"),
        ({"metadata": {PREPROCESSING_KEY: "{}"}}, {}, "damaged"),
    ],
)
def test_impossible_settings_are_refused(model, options, message):
    with pytest.raises((DataError, ModelError), match=message):
        choose(tiny_cnn(**model), **options)


@pytest.mark.parametrize("extension", ["onnx", "xml"])
def test_a_change_of_normalisation_is_not_taken_for_one(reference_models, extension):
    model = load_model(reference_models / f"efficientnet-lite0-flowers.{extension}")
    assert normalisation(model) == IMAGENET


def test_a_model_converted_with_its_preprocessing(shared):
    chosen = choose(load_model(shared / "wild" / "landmarks-regression-retail-0009.xml"))
    assert (chosen.preprocessing.mean, chosen.preprocessing.std) == RAW
    assert (chosen.preprocessing.bgr, chosen.preprocessing.resize) == (True, "stretch")
