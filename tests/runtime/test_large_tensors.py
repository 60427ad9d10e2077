"""Tensors that the kernels cannot hold. Most tests lower the limit, to stay small."""

import numpy as np
import pytest

from eightfold.datasets import DataError
from eightfold.quant import evaluate, quantize
from eightfold.quant.formats.common import limits
from eightfold.runtime import ModelError, Session, native_graph
from support import networks
from support.onnx_text import saved, text_model
from support.qdq import QdqBuilder


@pytest.mark.parametrize(
    "network",
    [networks.odds_and_ends, networks.mixed_widths, networks.encoder_block],
)
def test_any_limit_gives_the_same_bits(network, monkeypatch):
    b = QdqBuilder()
    model = b.model(*network(b))
    expected, shares = Session(model).run(b.feeds), []
    for limit in 2**14, 2**12:
        monkeypatch.setattr(native_graph, "_MOST_BYTES", limit)
        session = Session(model)
        np.testing.assert_equal(session.run(b.feeds), expected)
        shares.append(np.mean([t.kernel == "reference" for t in session._time_layers(b.feeds)]))
    assert any(0 < share < 1 for share in shares)


def upsampling(folder, scale, shape="1,3,8,16"):
    body = 'c = Conv(x, w) y = Resize<mode="linear">(c, , s)'
    return saved(
        text_model(body, f"float[{shape}]", w=(150, 3, 1, 1), s=[1.0, 1, scale, scale]), folder
    )


@pytest.mark.parametrize(
    ("scale", "name", "message"),
    [
        (512, "m.onnx", r"tensor 'y' takes 20,132,659,200 bytes"),
        (128, "m.e8", r"at least [\d,]+ bytes at 'y' is over the 1 GiB"),
    ],
)
def test_a_tensor_over_the_limit_is_named_before_the_work(scale, name, message, tmp_path):
    def samples():
        yield np.ones((1, 3, 8, 16), np.float32)
        pytest.fail("calibration has started")

    with pytest.raises(ModelError, match=message):
        quantize(upsampling(tmp_path, scale), samples(), output=tmp_path / name)


def test_a_sample_that_takes_an_open_size_over_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 2**20)
    path = upsampling(tmp_path, 2, "n,3,h,w")
    small, large = (np.ones((1, 3, side, side), np.float32) for side in (4, 32))
    with pytest.raises(DataError, match=r"too large.*'y' takes 2,457,600 bytes"):
        quantize(path, [small, large])
    with pytest.raises(DataError, match=r"too large.*'y' takes 2,457,600 bytes"):
        evaluate(path, path, large)
