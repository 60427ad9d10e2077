"""C has no 16-bit kernels, so such activations are rounded to 8 bits."""

import numpy as np
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.output.saving import describe
from eightfold.runtime import ModelError
from support.c_builds import check_in_c
from support.end_to_end import sqnr_db
from support.onnx_text import saved
from support.wide_networks import WideBuilder, block


@pytest.mark.parametrize("kinds", [["int16"], ["uint8", "uint16", "uint16"]])
def test_they_are_narrowed_and_the_summary_says_so(kinds, tmp_path):
    b = WideBuilder(*kinds)
    model = load_model(saved(b.proto(y := block(b)), tmp_path))
    [got] = check_in_c(model, b.feeds, tmp_path).run([*b.feeds.values()])
    assert sqnr_db(got, b.expected(y)[0]) > 22
    assert "are rounded to 8 bits" in describe(model, tmp_path / "net.c")[-1]


def test_16_bit_codes_are_refused_as_an_output(tmp_path):
    b = WideBuilder()
    y = b.node("QuantizeLinear", b.layer(b.image()), np.float32(1e-3), np.int16(0))
    with pytest.raises(ModelError, match="has 16 bits"):
        save_model(load_model(saved(b.proto(y), tmp_path)), tmp_path / "net.c")
