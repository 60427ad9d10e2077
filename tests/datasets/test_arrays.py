import itertools
import tracemalloc

import numpy as np
import pytest

from eightfold.datasets import DataError
from eightfold.datasets.classes import Classes
from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.sources import Feeder
from support.pictures import picture

DATA = np.arange(6 * 2 * 4, dtype=np.float32).reshape(6, 2, 4)


def spec(name="x", shape=(1, 2, 4), dtype="float32"):
    return InputSpec(name, shape, np.dtype(dtype))


def read(source, *inputs):
    return [sample.inputs for sample in Feeder(inputs or [spec()]).open(source)]


@pytest.mark.parametrize(
    "stored", [DATA, DATA[:, None], DATA.astype(">f8"), np.asfortranarray(DATA), DATA.astype("u1")]
)
@pytest.mark.parametrize("form", ["npy", "npz", "compressed", "array", "dict", "batches"])
def test_every_form_of_the_same_samples_reads_alike(tmp_path, stored, form):
    np.save(tmp_path / "a.npy", stored)
    np.savez(tmp_path / "a.npz", x=stored, unused=np.array([{}]))
    np.savez_compressed(tmp_path / "b.npz", x=stored)
    sources = {
        "npy": tmp_path / "a.npy",
        "npz": str(tmp_path / "a.npz"),
        "compressed": tmp_path / "b.npz",
        "array": stored,
        "dict": {"x": stored},
        "batches": iter([stored[:4], stored[4], {"x": stored[5:]}]),
    }
    got = np.stack([inputs["x"] for inputs in read(sources[form])])
    np.testing.assert_array_equal(got, DATA[:, None], strict=True)


def test_inputs_bind_by_name_and_keep_their_types(tmp_path):
    inputs = spec("small"), spec("large"), spec("index", (1,), "int64")
    np.savez(tmp_path / "a.npz", index=np.arange(6, dtype="i4"), large=DATA * 1000, small=DATA)
    last = read(tmp_path / "a.npz", *inputs)[-1]
    np.testing.assert_array_equal(last["small"], DATA[5:])
    np.testing.assert_array_equal(last["large"], DATA[5:] * 1000)
    np.testing.assert_array_equal(last["index"], np.array([5], "int64"), strict=True)
    with pytest.raises(DataError, match="no array for input 'large'"):
        read({"small": DATA, "index": np.arange(6)}, *inputs)
    with pytest.raises(DataError, match="6 for 'small', 5 for 'large'"):
        read({"small": DATA, "large": DATA[:5], "index": np.arange(6)}, *inputs)
    with pytest.raises(DataError, match="keyed by input name"):
        read(DATA, *inputs)


def test_open_sizes_take_samples_of_any_size():
    samples = [np.ones((1, 3, size, size + 1)) for size in (8, 12, 16)]
    got = read(samples, spec(shape=(None, 3, None, None)))
    assert [inputs["x"].shape for inputs in got] == [sample.shape for sample in samples]


@pytest.mark.parametrize("source", [DATA, DATA.reshape(3, 2, 2, 4), list(DATA)])
def test_a_fixed_batch_is_joined_from_any_stacking(source):
    got = [inputs["x"] for inputs in read(source, spec(shape=(2, 2, 4)))]
    np.testing.assert_array_equal(got, DATA.reshape(3, 2, 2, 4))


def test_an_endless_generator_that_reuses_its_buffer():
    def endless():
        buffer = np.empty((1, 2, 4), np.float32)
        for index in itertools.count():
            buffer[:] = index
            yield buffer, index

    taken, rest = Feeder([spec()]).open(endless()).take(3)
    samples = [*taken, *rest.take(2)[0]]
    assert [(s.inputs["x"].max(), s.label) for s in samples] == [(i, i) for i in range(5)]


@pytest.mark.parametrize("rest", [[], [np.ones((6, 9), int)], [[{"boxes": 0}] * 6], [[[1], []]]])
def test_a_loader_s_other_targets_are_passed_over_unless_classes_are_scored(rest):
    np.testing.assert_array_equal([row["x"][0] for row in read([[DATA, *rest]])], DATA)
    if rest:
        with pytest.raises(DataError, match="not 6 whole class numbers"):
            Feeder([spec()], classes=Classes(3)).open([[DATA, *rest]])


@pytest.mark.parametrize(
    "form", [np.float32, np.eye(3).__getitem__, np.eye(3, dtype=int).__getitem__]
)
def test_labels_may_be_floats_or_one_hot(form):
    labels, feeder = np.arange(6) % 3, Feeder([spec()], classes=Classes(3))
    for source in ([(DATA, form(labels))], zip(DATA, form(labels), strict=True)):
        assert [sample.label for sample in feeder.open(source)] == list(labels)
    with pytest.raises(DataError, match="`task`"):
        feeder.open([(DATA, form(labels) / 2)])


@pytest.mark.parametrize("nested", [False, True])
def test_a_tuple_gives_several_inputs_in_their_order(nested):
    entry = [(DATA, -DATA), np.arange(6)] if nested else [DATA, -DATA, np.arange(6)]
    *_, last = Feeder([spec("b"), spec("a")]).open([entry])
    np.testing.assert_equal(last.inputs, {"b": DATA[5:], "a": -DATA[5:]})
    assert last.label == 5


@pytest.mark.parametrize("rest", [[], [["a.png"] * 6]])
def test_an_image_s_target_may_be_an_image(rest):
    got = read([[DATA[:, None], -DATA[:, None], *rest]], spec(shape=(1, 1, 2, 4)))
    np.testing.assert_array_equal([inputs["x"][0, 0] for inputs in got], DATA)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    "collate",
    [
        list,
        lambda images: (images, [{"boxes": np.ones((2, 4))}] * len(images)),
        lambda images: (tuple(images), np.zeros(len(images), int)),
        lambda images: [(image, np.ones_like(image[:1])) for image in images],
        lambda images: [{"image": image, "height": 4} for image in images],
    ],
)
def test_batches_that_are_lists_of_images_are_read_whole(collate, size):
    images = [np.full((3, 4, 4 + n // 2), n, np.float32) for n in range(5)]
    batches = (collate(images[start : start + size]) for start in range(0, 5, size))
    samples = Feeder([spec(shape=(1, 3, None, None))]).open(batches)
    for sample, image in zip(samples, images, strict=True):
        np.testing.assert_array_equal(sample.inputs["x"], image[None], strict=True)


def test_a_large_file_is_read_a_sample_at_a_time(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((100, 50_000), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in Feeder([spec(shape=(1, 50_000))]).open(tmp_path / "a.npz"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 100 and peak < 3_000_000


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        (np.where(DATA == 30, np.nan, DATA), "float32", r"'x' holds NaN in .*a\.npy\[3\]"),
        (DATA * 1e4, "float16", "cannot hold"),
        (DATA / 2, "uint8", "cannot hold"),
        (DATA.transpose(0, 2, 1), "float32", "shape 6x4x2, which does not fit input 'x'"),
        (DATA[:0], "float32", "is empty"),
        (np.array([{}]), "float32", "holds object values"),
    ],
)
def test_unfit_arrays_are_refused(tmp_path, data, dtype, message):
    np.save(tmp_path / "a.npy", data)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "a.npy", spec(dtype=dtype))


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("kept", [4, 20, 200])
def test_cut_off_files_are_named(tmp_path, name, kept):
    np.save(tmp_path / "a.npy", DATA)
    np.savez(tmp_path / "a.npz", x=DATA)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(DataError, match=f"{name}: it is cut off"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no samples"),
        ([picture()], "Pillow image"),
        (["a.png"], "not numbers"),
        ([(DATA, DATA)], "class numbers"),
        ((DATA, np.arange(len(DATA))), r"pass zip\(data, labels\)"),
    ],
)
def test_unfit_iterables_are_refused(source, message):
    with pytest.raises(DataError, match=message):
        read(source)
