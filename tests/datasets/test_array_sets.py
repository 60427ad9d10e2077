"""Token samples of different lengths, in each form that needs no pickle."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

from eightfold.datasets import DataError
from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.sources import Feeder

IDS, MASK = (InputSpec(name, (None, None), np.dtype("int64")) for name in ("input_ids", "mask"))
TOKENS = [np.arange(length, dtype="int32") + 100 * length for length in range(1, 13)]
SAMPLES = [{"input_ids": ids, "mask": ids % 2} for ids in TOKENS]


def assert_reads(source, samples, inputs=(IDS, MASK)):
    got = [sample.inputs for sample in Feeder(inputs).open(source)]
    for arrays, wanted in zip(got, samples, strict=True):
        for spec in inputs:
            expected = wanted[spec.name][None].astype("int64")
            np.testing.assert_array_equal(arrays[spec.name], expected, strict=True)


def numbered(form="{name}_{at}", batched=False):
    """In the order of text, which has 10 ahead of 2."""
    pairs = [
        (form.format(name=name, at=at), array[None] if batched else array)
        for at, sample in enumerate(SAMPLES)
        for name, array in sample.items()
    ]
    return dict(sorted(pairs, key=lambda pair: pair[0]))


def test_padded_and_stacked(tmp_path):
    padded = [{key: np.pad(x, (0, 12 - len(x))) for key, x in s.items()} for s in SAMPLES]
    np.savez(tmp_path / "a.npz", **{key: np.stack([s[key] for s in padded]) for key in padded[0]})
    assert_reads(tmp_path / "a.npz", padded)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", ["{name}_{at}", "{name}/{at}", "{name}.{at:03}", "{at}/{name}"])
def test_numbered_keys(tmp_path, form, batched):
    np.savez_compressed(tmp_path / "a.npz", **numbered(form, batched), text_0=np.array([{}]))
    assert_reads(tmp_path / "a.npz", SAMPLES)
    assert_reads(numbered(form, batched), SAMPLES)


def test_unnamed_arrays_serve_one_input(tmp_path):
    np.savez(tmp_path / "a.npz", *TOKENS)
    assert_reads(tmp_path / "a.npz", SAMPLES, [IDS])
    with pytest.raises(DataError, match=r"a\.npz has no array for input 'input_ids'.*'arr_0'"):
        Feeder([IDS, MASK]).open(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", np.ones((6, 4), int), np.arange(6))
    with pytest.raises(DataError, match=r"a\.npz.*may be labels"):
        Feeder([IDS]).open(tmp_path / "a.npz")


def test_a_folder_with_a_file_for_each_sample(tmp_path):
    (tmp_path / "one").mkdir()
    for at, sample in enumerate(SAMPLES):
        np.savez(tmp_path / f"sample{at}.npz", **sample)
        np.save(tmp_path / "one" / f"{at}.npy", sample["input_ids"])
    assert_reads(tmp_path, SAMPLES)
    assert_reads(tmp_path / "one", SAMPLES, [IDS])
    np.savez(tmp_path / "sample5.npz", input_ids=TOKENS[5])
    with pytest.raises(DataError, match=r"sample5\.npz has no array for input 'mask'"):
        Feeder([IDS, MASK]).open(tmp_path)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs a list of the open files")
def test_a_folder_s_files_are_not_all_open_at_once(tmp_path):
    for at in range(50):
        np.savez(tmp_path / f"{at}.npz", **SAMPLES[0])
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    counts = [len(os.listdir("/proc/self/fd")) for _ in Feeder([IDS, MASK]).open(tmp_path)]  # noqa: PTH208
    assert len(counts) == 50 and max(counts) < before + 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids_12": TOKENS[0]}, "no array for input 'mask' in sample 12.*'mask_12'"),
        ({"mask_03": TOKENS[0]}, "both 'mask_3' and 'mask_03'"),
        ({"mask_3": np.ones((2, 2, 2, 2))}, r"mask_3\] has the shape 2x2x2x2"),
        ({"mask_3": np.ones(0)}, r"mask_3\] is empty"),
        ({"mask_3": np.full(4, 0.5)}, r"mask_3\] holds float64 values"),
        (dict.fromkeys(SAMPLES[0], np.array(TOKENS, object)), "holds object.*input_ids_0"),
    ],
)
def test_faults_name_the_file(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **numbered() | change)
    with pytest.raises(DataError, match=rf"a\.npz.*{message}"):
        list(Feeder([IDS, MASK]).open(tmp_path / "a.npz"))
