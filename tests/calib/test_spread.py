from functools import reduce

import numpy as np
import pytest

from eightfold.calib.distribution import Extremes, Spread
from eightfold.calib.effect import Effect
from eightfold.quant.scheme.range_cost import RangeChoice, RangeCost


def merged(parts):
    return reduce(lambda a, b: a.merge(b) or a, parts)


def spread_of(samples):
    return merged(Spread.of(x, Extremes.of(x)) for x in samples)


@pytest.mark.parametrize("cut", [1, 4, 9])
def test_peaks_are_the_two_most_extreme_samples_however_they_are_grouped(cut):
    samples = np.random.default_rng(cut).standard_normal((10, 1, 5, 20), np.float32)
    found = merged([spread_of(samples[:cut]), spread_of(samples[cut:])]).peaks
    sides = np.stack([samples.max(axis=(1, 3)), -samples.min(axis=(1, 3))], axis=1)
    np.testing.assert_array_equal(found, np.sort(sides, axis=0)[:-3:-1])


def test_a_range_has_more_room_where_single_samples_set_the_peaks():
    def top(repeats):
        """Each of 32 channels reaches 8 in this many samples, and 2 in the others."""
        samples = np.full((64, 1, 32, 1), 2, np.float32)
        for repeat in range(repeats):
            samples[np.arange(32) + 32 * repeat, 0, np.arange(32)] = 8
        effect = merged(Effect.of(x, np.ones_like(x), 8) for x in samples)
        extremes = merged(Extremes.of(x) for x in samples)
        cost = RangeCost(effect, extremes, spread_of(samples), np.inf, len(samples))
        offers = cost.offers(np.zeros(32, np.intp))
        width = offers.widths[np.argmin(offers.clipping + offers.rounding)]
        return cost.encoding(RangeChoice(int(width), 0, False, 0)).range[1]

    assert top(repeats=1) > 2 * top(repeats=2) >= 16


def test_a_channel_that_rests_at_one_value_is_cheapest_on_a_code():
    x = np.full((1, 2, 49), 0.37, np.float32)
    x[0, 1] = np.linspace(0, 8, 49)
    effect, extremes = Effect.of(x, np.ones_like(x), 8), Extremes.of(x)
    cost = RangeCost(effect, extremes, spread_of([x, x]), np.inf, 2)
    choice, shifts = RangeChoice(32, 0, False, 0), np.arange(-4, 5)
    steps = cost.encoding(choice).scale * 2 ** (shifts / 8)
    misses = np.abs(0.37 / steps - np.rint(0.37 / steps))
    resting, varying = cost.of_shifts(choice, shifts) / steps**2
    assert resting[misses.argmax()] > 5 * resting[misses.argmin()]
    assert varying[-1] == pytest.approx(varying[-2], rel=0.05)


@pytest.mark.parametrize("positions", [1, 7, 8, 49])
def test_extremes_are_numpys_with_a_nan_at_any_place(positions):
    x = np.random.default_rng(0).normal(size=(2, positions + 2, positions)).astype(np.float32)
    x[0, np.arange(positions), np.arange(positions)] = np.nan
    found = Extremes.of(x)
    np.testing.assert_array_equal(found.low, x.min(axis=(0, 2), initial=0))
    np.testing.assert_array_equal(found.high, x.max(axis=(0, 2), initial=0))
