import numpy as np
import pytest
from scipy import special, stats

from eightfold.quant.report.scores import FidelityTally
from eightfold.quant.report.tasks.classification import AccuracyTally, paired_interval

RANDOM = np.random.default_rng(0)
WANTED = RANDOM.normal(0, 3, (40, 1, 6))
GOT = WANTED + RANDOM.normal(0, 1, WANTED.shape)


def fidelity(wanted, got, final_operator="Gemm", classes=None):
    tally = FidelityTally("y", final_operator, classes)
    for pair in zip(wanted, got, strict=True):
        tally.add(*pair)
    return tally.result()


def floored_kl(p, q, axis):
    return stats.entropy(np.maximum(p, 1 / 512), np.maximum(q, 1 / 512), axis=axis).mean()


@pytest.mark.parametrize("shape", [(40, 1, 6), (10, 4, 6), (40, 1, 6, 1, 1)])
def test_logits(shape):
    result = fidelity(WANTED.reshape(shape), GOT.reshape(shape), classes=6)
    p, q = special.softmax(WANTED, -1), special.softmax(GOT, -1)
    assert result.kl == pytest.approx(stats.entropy(p, q, axis=-1).mean())
    assert result.agreement == pytest.approx(100 * np.mean(p.argmax(-1) == q.argmax(-1)))
    ratio = np.linalg.norm(WANTED) / np.linalg.norm(WANTED - GOT)
    assert result.sqnr_db == pytest.approx(20 * np.log10(ratio))


@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_equal_outputs_get_one_figure_whatever_their_size(size):
    assert fidelity(size * WANTED, size * WANTED).sqnr_db == 150


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 1, 6), 2), ((4, 1, 6, 2, 5), 2), ((4, 1, 30, 2), 3)]
)
def test_probabilities_are_floored_not_softened_again(shape, axis):
    p, q = (special.softmax(values.reshape(shape), axis) for values in (WANTED, GOT))
    q = np.round(q * 256) / 256
    assert fidelity(p, q).kl == pytest.approx(floored_kl(p, q, axis))


def test_a_mask_is_scored_per_pixel():
    p, q = (special.expit(values).reshape(4, 1, 1, 6, 10) for values in (WANTED, GOT))
    result = fidelity(p, q, "Sigmoid")
    assert result.agreement == pytest.approx(100 * np.mean((p > 0.5) == (q > 0.5)))
    assert result.kl == pytest.approx(floored_kl(np.stack([p, 1 - p]), np.stack([q, 1 - q]), 0))


@pytest.mark.parametrize("final_operator", ["Gemm", "Sigmoid"])
def test_coordinates_have_no_kl(final_operator):
    result = fidelity(special.expit(WANTED), special.expit(GOT), final_operator)
    assert (result.kind, result.kl, result.agreement) == ("values", None, None)


def test_integers_only_agree_or_not():
    result = fidelity(np.array([[1, 2], [3, 4]]), np.array([[1, 2], [3, 5]]))
    assert (result.agreement, result.kl, result.sqnr_db) == (75, None, None)


def test_iou_is_of_a_masks_foreground_or_the_mean_over_classes():
    p, q = (special.expit(values).reshape(4, 1, 1, 6, 10) for values in (WANTED, GOT))
    shared, covered = np.sum((p > 0.5) & (q > 0.5)), np.sum((p > 0.5) | (q > 0.5))
    assert fidelity(p, q, "Sigmoid").iou == pytest.approx(100 * shared / covered)

    p, q = (special.softmax(values.reshape(4, 1, 3, 4, 5), 2) for values in (WANTED, GOT))
    a, b = p.argmax(2), q.argmax(2)
    each = [np.sum((a == n) & (b == n)) / np.sum((a == n) | (b == n)) for n in range(3)]
    assert fidelity(p, q).iou == fidelity(a, b).iou == pytest.approx(100 * np.mean(each))
    assert fidelity(WANTED, GOT, classes=6).iou is None


def test_top_5_counts_the_labels_among_the_five_highest():
    tally, labels = AccuracyTally(), np.arange(40) % 6
    for label, wanted, got in zip(labels, WANTED, GOT, strict=True):
        tally.add(label, wanted, got)
    expected = [100 * np.mean(scores.argmin(-1).ravel() != labels) for scores in (WANTED, GOT)]
    assert [tally.result().float_top5, tally.result().int8_top5] == pytest.approx(expected)


@pytest.mark.parametrize(("lost", "distinguishable"), [(3, False), (12, True)])
def test_a_drop_is_distinguishable_if_its_interval_leaves_out_zero(lost, distinguishable):
    tally, one_hot = AccuracyTally(), np.eye(2)
    for index in range(500):
        tally.add(0, one_hot[0], one_hot[int(index < lost)])
    assert tally.result().distinguishable is distinguishable


def test_the_drop_is_lost_minus_gained_answers():
    tally, one_hot = AccuracyTally(), np.eye(2)
    for float_answer, int8_answer in [(0, 0)] * 5 + [(0, 1)] * 3 + [(1, 0), (1, 1)]:
        tally.add(0, one_hot[float_answer], one_hot[int8_answer])
    result = tally.result()
    assert (result.float_top1, result.int8_top1, result.drop) == (80, 60, 20)
    assert result.drop_ci95 == paired_interval(3, 1, 10)


@pytest.mark.parametrize(("count", "lost", "gained"), [(200, 0.04, 0.02), (2000, 0.012, 0.008)])
def test_the_interval_covers_the_true_drop_95_times_in_100(count, lost, gained):
    draws = np.random.default_rng(0).multinomial(count, [lost, gained, 1 - lost - gained], 4000)
    intervals = np.array([paired_interval(worse, better, count) for worse, better, _ in draws])
    drop = 100 * (lost - gained)
    assert 0.94 < np.mean((intervals[:, 0] <= drop) & (drop <= intervals[:, 1])) < 0.975
