"""Session on .e8 files, whole and damaged. The C API has its testers in native/."""

import struct
from pathlib import Path

import numpy as np
import pytest

from eightfold.runtime import ModelError, Session, available_isas
from eightfold.runtime.program_file import checksum
from support.networks import KERNEL_NETWORKS, residual_network
from support.qdq import QdqBuilder
from support.replay import write_program

STORED = Path(__file__).with_name("version-1.e8")


def written(network, path):
    b = QdqBuilder()
    model = b.model(*network(b))
    return write_program(model, b.feeds, path), model, b.feeds


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


def resealed(data):
    return data[:16] + struct.pack("<2Q", *checksum([data[32:]])) + data[32:]


@pytest.mark.parametrize("network", KERNEL_NETWORKS)
def test_a_file_gives_the_bytes_of_its_model(network, tmp_path):
    path, model, feeds = written(network, tmp_path / "é.E8")
    original = Session(model)
    sessions = [Session(path, 2, isa) for isa in (available_isas()[0], "portable")]
    path.write_bytes(b"")
    for session in sessions:
        assert_same(session.run(feeds), original.run(feeds))
        assert session.input_names == original.input_names
        assert session.float_nodes == original.float_nodes


def test_the_graph_shares_its_weights_with_the_program(tmp_path):
    b = QdqBuilder()
    x = b.conv(b.input((1, 256, 1, 1)), 256)
    weights, _ = b.weights(x, b.rng.integers(-60, 60, (256, 300)), axis=1)
    model = b.model(b.node("MatMul", b.same("Flatten", x), weights))
    path = write_program(model, b.feeds, tmp_path / "model.e8")
    assert path.stat().st_size < 1.2 * 256 * (256 + 300)
    assert_same(Session(path, isa="reference").run(b.feeds), Session(path).run(b.feeds))


def test_the_checksum_is_two_sums_of_words():
    words, total, of_totals = (
        np.random.default_rng(0).integers(2**32, size=200_001, dtype="u4"),
        0,
        0,
    )
    for word in words.tolist():
        total += word
        of_totals += total
    assert of_totals > 2**64
    assert checksum([words[:7].tobytes(), b"", words[7:].tobytes()]) == (total, of_totals % 2**64)


def test_a_file_of_the_first_version_keeps_running():
    """It was made of `mixed` in test_floats.py. The graph in it is its specification."""
    session, rng = Session(STORED), np.random.default_rng(0)
    feeds = {name: rng.normal(size=shape.numpy()) for name, (_, shape) in session._inputs.items()}
    assert_same(session.run(feeds), Session(STORED, isa="reference").run(feeds))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "cut off after 0 bytes"),
        (lambda data: data[:20], "cut off"),
        (lambda data: data[:-4], "cut off"),
        (lambda data: data + bytes(4), "damaged: its header"),
        (lambda data: data.replace(b"\r\n", b"\n"), "not an .e8 file"),
        (lambda data: data[:8] + b"\2" + data[9:], "newer eightfold .format version 2"),
        (
            lambda data: data[:-9000] + data[-8996:-8992] + data[-9000:-8996] + data[-8992:],
            "checksum",
        ),
        (lambda data: resealed(data[:40] + struct.pack("<Q", 2**63) + data[48:]), "its header"),
        (lambda data: resealed(data[:48] + struct.pack("<i", 2**30) + data[52:]), "ends early"),
        (
            lambda data: resealed(data.replace(b"\4\0\0\0conv", b"\4\0\0\0lstm")),
            "damaged: .*a known kind",
        ),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    path, *_ = written(residual_network, tmp_path / "model.e8")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=f"model.e8: it .*{message}"):
        Session(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"none.e8: it cannot be opened: No such file"):
        Session(tmp_path / "none.e8")


def test_a_mended_checksum_hides_no_damage_from_python(tmp_path):
    b, rng, path = QdqBuilder(), np.random.default_rng(0), tmp_path / "model.e8"
    model = b.model(b.node("Softmax", b.conv(b.input((1, 4, 3, 3)), 4)))
    words, refused = np.frombuffer(write_program(model, b.feeds, path).read_bytes(), "<i4"), 0
    for at in range(12, 12 + words[10] // 4):
        changed = words.copy()
        changed[at] = rng.choice([-1, 0, 1, 5, 255, 2**31 - 1])
        path.write_bytes(resealed(changed.tobytes()))
        try:
            Session(path).run(b.feeds)
        except ModelError:
            refused += 1
    assert refused > words[10] // 8
