"""The .pyi files describe the compiled modules."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call_form(function):
    """How many arguments go by position alone, the names of the rest, and how many are optional."""
    arguments = function.args
    names = [argument.arg for argument in arguments.args if argument.arg != "self"]
    return len(arguments.posonlyargs + arguments.args) - len(names), names, len(arguments.defaults)


def compare(stub, actual):
    definitions = [item for item in stub.body if isinstance(item, ast.FunctionDef | ast.ClassDef)]
    exposed = {name for name in vars(actual) if name == "__init__" or not name.startswith("_")}
    assert {item.name for item in definitions} == exposed
    for item in definitions:
        if isinstance(item, ast.ClassDef):
            compare(item, getattr(actual, item.name))
            continue
        ((signature, *_),) = getattr(actual, item.name).__nb_signature__
        plain = re.sub(r"ndarray\[.*?\]|\\=?\d+", "object", signature)  # nanobind's own notation
        (found,) = ast.parse(plain + ": ...").body
        assert call_form(item) == call_form(found), item.name


@pytest.mark.parametrize("stub", ["runtime/_native.pyi", "calib/_measure.pyi"])
def test_a_stub_has_the_names_and_arguments_of_its_module(stub):
    module = importlib.import_module("eightfold." + stub.removesuffix(".pyi").replace("/", "."))
    compare(ast.parse((ROOT / stub).read_text()), module)
