from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from eightfold.datasets import Sample
from eightfold.quant.report.causes import check_calibration_set
from support.pictures import picture

DIGITS = Path(__file__).parents[3] / "examples" / "digits" / "calib"


def samples_of(images):
    arrays = (np.atleast_3d(np.asarray(image, np.float32))[None] / 127.5 - 1 for image in images)
    return [Sample(f"{n}.png", {"x": array}) for n, array in enumerate(arrays)]


def variety(samples):
    return check_calibration_set(samples, 100)[1]


def page(seed):
    """All have the same layout, so their thumbnails are alike."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (200, 200), "white")
    for y in range(10, 190, 14):
        ImageDraw.Draw(image).text((10, y), "".join(rng.choice(list("etaoin shrdlu"), 34)), "black")
    return image


@pytest.mark.parametrize(("count", "status"), [(1, "warning"), (15, "warning"), (16, "passed")])
def test_too_few(count, status):
    result = check_calibration_set(samples_of([picture()]), count)[0]
    assert (result.name, result.status) == ("calibration count", status)
    assert str(count) in result.finding


def test_one_sample_has_no_variety_to_check():
    assert variety(samples_of([picture()])).status == "not checked"


def test_varied_sets_pass():
    digits = [Image.open(path).resize((32, 32)) for path in sorted(DIGITS.iterdir())[:32]]
    sizes = [picture(0, 20 + n, 20) for n in range(16)]
    dark = [np.asarray(picture(n)) * 0.1 for n in range(16)]
    for images in digits, map(page, range(16)), map(picture, range(32)), sizes, dark:
        assert variety(samples_of(images)).status == "passed"


def test_copies_are_named():
    result = variety(samples_of(picture(n % 3) for n in range(30)))
    assert result.status == "warning" and result.next_step
    assert "3 are distinct" in result.finding and "27, such as 3.png of 0.png" in result.finding


def test_frames_of_a_slow_pan_are_near_copies():
    scene, rng = np.asarray(picture(0, 128, 64)), np.random.default_rng(0)
    frames = [scene[:, n : n + 64] + rng.normal(0, 3, (64, 64, 3)) for n in range(32)]
    assert variety(samples_of(frames)).status == "warning"


def test_blank_pictures_of_any_colour():
    blanks = [Image.new("RGB", (24, 20), (20 * n, 0, 255 - 20 * n)) for n in range(12)]
    result = variety(samples_of([*map(picture, range(4)), *blanks]))
    assert result.status == "warning" and "Blank: 12, such as 4.png" in result.finding


def test_the_members_of_a_batch_are_compared():
    members = tuple(samples_of([picture()] * 4))
    batch = {"x": np.concatenate([member.inputs["x"] for member in members])}
    assert "Of 4 " in variety([Sample("batch", batch, members=members)]).finding


def test_other_arrays_are_copies_only_if_every_input_is_equal():
    rows = 1000 + np.random.default_rng(0).normal(size=(8, 1, 5))
    mask = np.ones((1, 5), np.int64)
    assert variety([Sample("", {"mask": mask, "x": row}) for row in rows]).status == "passed"
    assert variety([Sample("", {"mask": mask, "x": rows[0]})] * 8).status == "warning"
