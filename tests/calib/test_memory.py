"""Large pictures are worked on in bands, one at a time, and kept on disk."""

import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

from eightfold.calib import _measure, budget, patches
from eightfold.calib.observer import Observer
from eightfold.datasets import Sample, shelf
from eightfold.quant import quantize
from eightfold.quant.report.scorer import Scorer
from eightfold.quant.report.sides import FloatSide
from eightfold.quant.scheme import judge
from eightfold.runtime.graph.windows import Window
from support import float_networks as networks
from support.float_networks import FloatBuilder

f32 = np.float32


def plain_patches(taps, x):
    """[channel and tap, output]."""
    found = np.zeros((len(x), np.prod(taps.kernel), *taps.outputs), f32)
    for tap, (written, read) in enumerate(taps.indices()):
        found[:, tap][written] = x[read]
    return found.reshape(-1, np.prod(taps.outputs))


@pytest.mark.parametrize("seed", range(40))
def test_bands_give_what_all_patches_at_once_would(seed, monkeypatch):
    monkeypatch.setattr(patches, "_BAND_VALUES", 1)
    monkeypatch.setattr(patches, "_FEWEST_POSITIONS", 5)
    random = np.random.default_rng(seed)
    rank, (groups, inputs, outputs) = 1 + seed % 3, random.integers(1, 3, 3)
    sizes = (tuple(random.integers(low, 4, rank).tolist()) for low in (1, 1, 1, 0, 0))
    taps = Window(*sizes).over(random.integers(7, 12, rank).tolist())
    x = random.normal(size=(groups * inputs, *taps.inputs)).astype(f32)
    wanted = plain_patches(taps, x)
    np.testing.assert_array_equal(np.hstack([p for _, p in patches.patches_of(taps, x)]), wanted)
    some = random.integers(wanted.shape[1], size=3)
    np.testing.assert_array_equal(patches.patches_at(taps, x, some), wanted[:, some])
    np.testing.assert_allclose(patches.tap_sums(taps, x[None]).ravel(), wanted.sum(1), atol=1e-3)
    wanted = wanted.reshape(groups, -1, wanted.shape[1])
    g = random.normal(size=(groups, outputs, wanted.shape[2])).astype(f32)
    np.testing.assert_allclose(patches.weighted_sums(taps, x, g), wanted @ g.mT, atol=1e-3)
    rows = random.normal(size=(groups, outputs, wanted.shape[1])).astype(f32)
    gradient = patches.conv_gradient(taps, rows, g[None])
    assert np.vdot(gradient, x) == pytest.approx(np.vdot(rows @ wanted, g), rel=1e-3, abs=1e-2)


def test_the_patches_of_a_large_picture_take_less_memory_than_it_does():
    taps = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)).over((512, 512))
    x, g = np.ones((16, 512, 512), f32), np.ones((1, 4, 512 * 512), f32)
    tracemalloc.start()
    patches.weighted_sums(taps, x, g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_a_tight_budget_lets_in_one_sample_and_changes_no_byte(tmp_path, monkeypatch):
    b = FloatBuilder()
    model, samples = b.model(*networks.u_net(b)), b.samples(24)
    quantize(model, samples, output=tmp_path / "roomy.onnx", threads=1, explain=False)
    monkeypatch.setattr(budget, "BYTES_AT_ONCE", 1)
    monkeypatch.setattr(judge, "BYTES_KEPT", 1)
    monkeypatch.setattr(shelf, "_MOST_BYTES_IN_MEMORY", 1)
    observe, threads = Observer.observe, set()

    def noted(self, *arguments):
        threads.add(threading.get_ident())
        return observe(self, *arguments)

    monkeypatch.setattr(Observer, "observe", noted)
    quantize(model, samples, output=tmp_path / "tight.onnx", threads=8)
    assert len(threads) == 1
    assert (tmp_path / "tight.onnx").read_bytes() == (tmp_path / "roomy.onnx").read_bytes()


def test_scoring_keeps_none_of_onnxruntimes_arrays(monkeypatch):
    """Each would keep all of its working memory alive."""
    run, compare, given, alive = FloatSide.run, Scorer.compare, [], []

    def noted_run(self, sample):
        outputs = run(self, sample)
        given.extend(map(weakref.ref, outputs.values()))
        return outputs

    def noted_compare(self, *arguments):
        comparison = compare(self, *arguments)
        alive.extend(array for array in given if array() is not None)
        return comparison

    monkeypatch.setattr(FloatSide, "run", noted_run)
    monkeypatch.setattr(Scorer, "compare", noted_compare)
    b = FloatBuilder()
    model = b.model(*networks.u_net(b))
    quantize(model, b.samples(24), threads=2, effort="fast", explain=False, max_drop=50)
    assert given and not alive


def test_a_larger_sample_waits_for_room(monkeypatch):
    b = FloatBuilder()
    model = b.model(b.layer(b.image(), 3, 4))
    small, large = (Sample("", {"x0": np.zeros((1, 3, n, n), f32)}) for n in (16, 160))
    monkeypatch.setattr(budget, "BYTES_AT_ONCE", 20 * small.input_bytes)
    room, order = budget.MemoryBudget(model, small), []

    def work():
        with room.room_for(large):
            order.append("large")

    with room.room_for(small), room.room_for(small):
        (waiting := threading.Thread(target=work)).start()
        waiting.join(0.05)
        order.append("small")
    waiting.join()
    assert order == ["small", "large"]


def test_a_shelved_sample_is_the_same_also_after_pickling():
    x = np.arange(2**21, dtype=f32).reshape(2, -1)
    members = tuple(Sample(str(at), {"x": x[at : at + 1]}, at) for at in range(2))
    kept = shelf.shelved(Sample("both", {"x": x}, members=members))
    assert not isinstance(kept.inputs, dict)
    for sample in kept, pickle.loads(pickle.dumps(kept)):
        np.testing.assert_array_equal(sample.inputs["x"], x)
        np.testing.assert_array_equal(sample.members[1].inputs["x"], x[1:])


@pytest.mark.parametrize(("rows", "totals"), [(9, 9), (1, 9), (9, 1)])
def test_shifted_rows_repeat_their_ends(rows, totals):
    table, starts = np.random.default_rng(0).random((rows, 6), f32), np.arange(-12, 15, 3)
    columns = (starts[:, None] + np.arange(8)).clip(0, 5)
    wanted = np.take_along_axis(table, columns, 1).reshape(totals, -1, 8).sum(axis=1)
    _measure.add_shifted_rows(table, starts, singles := np.zeros((totals, 8), f32))
    _measure.add_shifted_rows_to_doubles(table, starts, doubles := np.zeros((totals, 8)))
    np.testing.assert_allclose([singles, doubles], [wanted, wanted], rtol=1e-6)


@pytest.mark.parametrize(("channels", "width", "stride"), [(1, 7, 1), (6, 40, 1), (9, 37, 2)])
def test_depthwise_layers_take_any_number_of_channels(channels, width, stride):
    random = np.random.default_rng(0)
    taps = Window((3, 3), (stride, stride), (1, 1), (1, 1), (1, 1)).over([5, width])
    x = random.normal(size=(channels, *taps.inputs)).astype(f32)
    wanted = plain_patches(taps, x).reshape(channels, 9, -1)
    g, rows = (random.normal(size=(channels, 1, n)).astype(f32) for n in (wanted.shape[2], 9))
    np.testing.assert_allclose(patches.weighted_sums(taps, x, g), wanted @ g.mT, atol=1e-3)
    gradients = patches.conv_gradient(taps, rows, np.stack([g, 2 * g]))
    felt = (rows @ wanted * g).sum(axis=(1, 2))  # the layer is linear in x
    np.testing.assert_allclose((gradients * x).sum(axis=(2, 3)), [felt, 2 * felt], atol=1e-2)
