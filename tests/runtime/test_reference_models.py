"""The reference models run wholly on our kernels, with the reference's bytes."""

import numpy as np
import pytest

from eightfold.datasets import Sample
from eightfold.quant import load_model
from eightfold.quant.scheme.calibration import Settings
from eightfold.quant.scheme.quantizer import Quantizer
from support.qdq import check_isas


@pytest.mark.parametrize("name", ["resnet50vd", "resnet18", "efficientnet-lite0"])
def test_every_instruction_set_gives_the_same_logits(reference_models, name):
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)}
    model = load_model(reference_models / f"{name}-flowers.onnx")
    settings = Settings(effort="fast", ranges="minmax")
    quantized = Quantizer(model, [Sample("noise", feeds, None)], 1, settings).best
    (logits,) = check_isas(quantized.model, feeds)
    assert len(np.unique(logits)) == 102
