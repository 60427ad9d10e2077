import json

import pytest

from eightfold.quant import load_model
from eightfold.quant.formats.importers.operator_tests import run_cases
from eightfold.runtime import ModelError

SAMPLE = "formats/samples/fused-conv.jsonc"


def tensor(data, dims=None):
    return {"data": data, "dims": dims or [len(data)], "type": "float32"}


def written(folder, *cases, operator="Identity", **more):
    entries = [{"name": "case", "inputs": given, "outputs": [answer]} for given, answer in cases]
    test = {"name": "test", "operator": operator, "cases": entries, **more}
    text = f"\ufeff// a comment\r\n[{json.dumps(test)}, /* and a trailing comma */]"
    (folder / "t.jsonc").write_text(text, encoding="utf-8")
    return folder / "t.jsonc"


def faults(path):
    return [outcome.fault for outcome in run_cases(path)]


def test_all_of_the_sample_s_cases_pass(shared):
    assert faults(shared / SAMPLE) == [None] * 14


def test_public_cases_pass_or_name_what_cannot_be_run(shared):
    paths = sorted(shared.glob("formats/public/jsonc/*.jsonc"))
    assert len(paths) == 15
    failed = [outcome for path in paths for outcome in run_cases(path) if outcome.fault]
    print(*failed, sep="\n")
    # These reflect further than the axis is long, which onnxruntime refuses on a CPU.
    assert [outcome.name[:10] for outcome in failed] == ["Reflect 1D", "Reflect 2D", "Reflect 3D"]
    assert all("Pad" in outcome.fault for outcome in failed)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        (0.0, 0.00009, True),
        (0.0, 0.00011, False),
        (4e6, 4e6 + 3, True),
        (4e6, 4e6 + 5, False),
        (4e6 + 5, 4e6, False),
        (4e6, -4e6, False),
        (float("nan"), float("nan"), True),
        (float("nan"), 1.0, False),
        (float("inf"), float("inf"), True),
        (1e39, float("inf"), True),
    ],
)
def test_a_value_passes_by_difference_or_by_ratio(tmp_path, actual, expected, passes):
    (fault,) = faults(written(tmp_path, ([tensor([actual])], tensor([expected]))))
    assert (fault is None) == passes


def test_each_case_is_judged_and_says_what_differs(tmp_path):
    given = [tensor([1, 2])]
    cases = [(given, tensor([1, 3])), (given, tensor([1, 2], [2, 1])), (given, tensor([1, 2]))]
    assert list(map(str, run_cases(written(tmp_path, *cases)))) == [
        "FAIL  test / case: 1 of 2 values of output_0 differ; at index 1 it is 2.0, not 3.0",
        "FAIL  test / case: output_0 has shape [2], not [2, 1]",
        "pass  test / case",
    ]


def test_a_float_attribute_may_be_written_as_an_integer(tmp_path):
    alpha = [{"name": "alpha", "data": 2, "type": "float"}]
    path = written(tmp_path, ([tensor([-1])], tensor([-2])), operator="LeakyRelu", attributes=alpha)
    assert faults(path) == [None]


def test_an_unknown_operator_fails_its_case_by_name(tmp_path):
    (fault,) = faults(written(tmp_path, ([tensor([1])], tensor([1])), operator="Frobnicate"))
    assert "Frobnicate" in fault


def test_only_a_file_of_one_case_is_a_model(shared, tmp_path):
    model = load_model(written(tmp_path, ([tensor([1])], tensor([1])), operator="Relu"))
    assert [node.op_type for node in model.graph] == ["Relu"]
    with pytest.raises(ModelError, match=r"14 test cases.*eightfold run"):
        load_model(shared / SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"name": "cut', "incomplete"),
        ("[" * 10_000, "incomplete or not JSON"),
        ("[]", "no list of tests"),
        ('{"compilerOptions": {}}', "no list of tests"),
        ('[{"name": "x"}]', "test 1 .*lacks 'cases'"),
        ("<!DOCTYPE html>", "HTML page"),
    ],
    ids=["cut off", "nested", "empty", "other JSON", "no cases", "web page"],
)
def test_a_bad_file_is_an_error_and_not_a_pass(tmp_path, text, message):
    (tmp_path / "t.jsonc").write_text(text)
    with pytest.raises(ModelError, match=rf"t\.jsonc: .*{message}"):
        faults(tmp_path / "t.jsonc")
