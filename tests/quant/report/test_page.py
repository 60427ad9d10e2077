"""The report's files: the page as a browser lays it out, and the JSON against its schema."""

import html
import json
import re

import pytest

from eightfold.datasets import DataError
from eightfold.quant import evaluate, quantize
from support.browser import run_chromium
from support.commands import write_cnn
from support.damage import damaged_int8
from support.detectors import checked_json
from support.pictures import write_pictures

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'{{7*7}}模型"
PHONE = 360

# Each page is put in a frame as narrow as a phone, and measured from outside.
MEASURE = """<body><pre id="found"></pre>%s<script>
const frames = [...document.querySelectorAll("iframe")];
const outside = "script, link, [onerror], [href]:not([href^='#']), [src]:not([src^='data:'])";
onload = () => found.textContent = JSON.stringify(frames.map(f => {
  const page = f.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  return {
    width: page.documentElement.scrollWidth,
    figuresEnd: Math.max(...all("#outputs td").map(cell => cell.getBoundingClientRect().right)),
    sections: all("section").map(section => section.id),
    pictures: all("img").map(picture => picture.naturalWidth),
    bars: all(".shares rect").map(bar => bar.getBoundingClientRect().height),
    foreign: all(outside).length,
    text: page.body.innerText,
  };
}));</script>"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """A classifier with a damaged head, a mask, and one with nothing to score."""
    folder = tmp_path_factory.mktemp("reports")
    names = [f"{index % 4}/{HOSTILE}{'x' * 80}{index}.png" for index in range(24)]
    images, classes = write_pictures(folder / "images", names), folder / "classes.json"
    classes.write_text(json.dumps([f"{HOSTILE}{index}" for index in range(4)]))
    model = write_cnn(folder / f"{HOSTILE}.onnx", layer_name=HOSTILE + "y" * 80)
    other = damaged_int8(quantize(model, images, effort="fast").model, "head", "shuffled weights")
    mask = write_cnn(folder / "mask.onnx", classes=None, ending="Sigmoid")
    return {
        "classifier": evaluate(model, other, images, classes=classes),
        "mask": quantize(mask, images, effort="fast", max_drop=50, metric=lambda *_: 1).report,
        "unscored": quantize(model, images / "0", effort="fast").report,
    }


@pytest.fixture(scope="module")
def seen(reports, tmp_path_factory):
    frames = "".join(
        f'<iframe style="width: {PHONE}px; border: 0" srcdoc="{html.escape(r.to_html())}"></iframe>'
        for r in reports.values()
    )
    host = tmp_path_factory.mktemp("host") / "host.html"
    host.write_text('<meta charset="utf-8">' + MEASURE % frames, encoding="utf-8")
    found = re.search(r'<pre id="found">(.*?)</pre>', run_chromium(host, "--dump-dom"), re.DOTALL)
    return dict(zip(reports, json.loads(html.unescape(found[1])), strict=True))


def test_every_page_fits_a_phone_needs_no_other_file_and_starts_with_its_verdict(reports, seen):
    for name, page in seen.items():
        assert page["width"] <= PHONE and page["foreign"] == 0
        assert page["sections"][0] == "verdict"
        assert reports[name].to_dict()["verdict"].split(". ")[0] in page["text"]
        assert max(page["bars"]) > 50


def test_a_phone_shows_the_figures_of_each_output_without_scrolling(seen):
    assert all(0 < seen[name]["figuresEnd"] <= PHONE for name in ("classifier", "mask"))


def test_names_stay_text(seen):
    text = seen["classifier"]["text"]
    for name in (f"{HOSTILE}.onnx", f"{HOSTILE}{'y' * 80}_a", f"label: {HOSTILE}", f"{HOSTILE}xxx"):
        assert name in text


def test_changed_answers_and_maps_are_shown_as_pictures(reports, seen):
    classifier, mask = seen["classifier"], seen["mask"]
    assert {"classes", "changes"} <= set(classifier["sections"]) and "worst" in mask["sections"]
    assert classifier["pictures"] and classifier["pictures"] == [16] * reports["classifier"].changed
    assert mask["pictures"] == [400] * 2 * len(reports["mask"].segmentation.views) != []


def test_the_page_prints(reports, tmp_path):
    reports["classifier"].save(tmp_path / "report.html")
    run_chromium(tmp_path / "report.html", f"--print-to-pdf={tmp_path / 'report.pdf'}")
    printed = (tmp_path / "report.pdf").read_bytes()
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed)) <= 12 and b"/Subtype /Image" in printed


def test_a_notebook_shows_the_page_in_a_frame(reports):
    frame = reports["mask"]._repr_html_()
    assert (
        html.unescape(re.search('srcdoc="(.*)"', frame, re.DOTALL)[1]) == reports["mask"].to_html()
    )


def test_the_json_is_what_its_schema_says(reports):
    assert [checked_json(r)["task"] for r in reports.values()] == [
        "classify",
        "segment",
        "classify",
    ]


def test_the_classes_that_lost_most_are_counted_from_the_answers(reports):
    report = reports["classifier"]
    losses = [loss.float_right - loss.int8_right for loss in report.classes]
    assert losses == sorted(losses, reverse=True) and min(losses) > 0
    for loss in report.classes:
        changes = [change for change in report.changes if change.label == loss.index]
        lost = sum((c.float_answer == c.label) - (c.int8_answer == c.label) for c in changes)
        assert (loss.name, loss.float_right - loss.int8_right) == (f"{HOSTILE}{loss.index}", lost)


def test_other_extensions_are_refused(reports, tmp_path):
    with pytest.raises(DataError, match=r"\.json or \.html"):
        reports["mask"].save(tmp_path / "report.txt")
