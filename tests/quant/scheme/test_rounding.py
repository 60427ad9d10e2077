import numpy as np
import pytest

from eightfold.calib.moments import Covariance, Mixtures
from eightfold.quant.scheme.rounding import round_by_covariance, round_to_nearest, smallest_scales
from eightfold.runtime.graph.layers import Weights

f32 = np.float32
SHAPES = {
    "stem": (1, 8, 3, 7, 7),
    "ordinary": (1, 12, 16, 3, 3),
    "grouped": (4, 3, 6, 3, 3),
    "depthwise": (16, 1, 1, 5, 5),
    "dense": (1, 10, 101),
}


def both_roundings(filters, patches):
    weights = Weights(filters.astype(f32), np.zeros(filters[:, :, 0].shape[:2], f32).ravel())
    seen, floor = Covariance(*patches.shape[:2]), smallest_scales(weights, 0.1)
    seen.add(Mixtures(patches, np.ones_like(patches[:, :1])))
    return (
        round_to_nearest(weights, floor, patches.mean(axis=2)),
        round_by_covariance(weights, floor, seen, np.ones_like(patches[:, :, 0]), search=1),
    )


def correlated_patches(shape, count):
    random, size = np.random.default_rng(1), np.prod(shape[2:])
    mixing = random.normal(size=(shape[0], size, size)) / np.arange(1, size + 1)
    return (mixing @ random.normal(size=(shape[0], size, count)) + 3).astype(f32)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("centre", [0, 5, -5])
def test_no_pair_can_saturate(shape, centre):
    filters = np.random.default_rng(0).normal(centre, 1, shape)
    for rounded in both_roundings(filters, correlated_patches(shape, 300)):
        packed = np.moveaxis(rounded.codes, 2, -1).reshape(*shape[:2], -1).astype(int)
        pairs = np.stack([packed[..., :-1], packed[..., 1:]])[..., :: 2 - shape[2] % 2]
        assert pairs.clip(0).sum(axis=0).max() <= 128
        assert pairs.clip(max=0).sum(axis=0).min() >= -128
        assert np.abs(packed).max() <= 127
        assert np.abs(pairs.sum(axis=0)).max() > 120


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_feedback_is_closer_on_unseen_patches_and_neither_is_biased(shape):
    filters = np.random.default_rng(0).normal(size=shape)
    fit, unseen = np.split(correlated_patches(shape, 6000), 2, axis=2)
    errors = [
        (rounded.dequantized() - filters.reshape(*shape[:2], -1)) @ unseen
        + rounded.bias.reshape(*shape[:2], 1)
        for rounded in both_roundings(filters, fit)
    ]
    assert np.square(errors[1]).mean() < 0.4 * np.square(errors[0]).mean()
    assert all(np.abs(error.mean(axis=2)).max() < 0.2 * error.std() for error in errors)
