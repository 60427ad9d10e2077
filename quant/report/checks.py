"""The causes of a loss that show in the scores, the layers and the timing."""

from collections.abc import Mapping, Sequence

from ...runtime.native_runner import LayerTime
from ..scheme.partition import FloatOp
from .causes import Check
from .comparison import Comparison
from .layers import Attribution, LayerRow
from .layers.table import rescaled_layers
from .timing import Latency
from .words import counted, listed

_NOT_EXAMINED = "the layers were not examined. Pass --report, or an effort above fast."
_NEAR_CHANCE = 2  # times the share of right answers that guessing gets, and within 10 points of it
_ENOUGH_TO_JUDGE = 20
# A channel 16 times as wide as the median one leaves that under 4 of its 8 bits. It draws a
# warning if such tensors cause 25% of the error.
_OUTLIER_SPREAD, _LARGE_SHARE = 16, 25
_NOTICEABLE_DB = 12  # at the outputs: an error of a quarter of their size
_MOSTLY_DEAD = 0.9
_MUCH_FLOAT_TIME = 0.5


def check_labels(comparison: Comparison) -> Check:
    accuracy, classes = comparison.accuracy.result(), comparison.classes
    if accuracy is None or classes is None or accuracy.labelled < _ENOUGH_TO_JUDGE:
        return Check("labels", "not checked", f"under {_ENOUGH_TO_JUDGE} samples have a label.")
    chance, top1 = 100 / classes, f"the float model's top-1 is {accuracy.float_top1:.1f}%"
    shift, count = comparison.accuracy.shifts.most_common(1)[0]
    is_shifted = abs(shift) == 1 and classes > 2 and count > accuracy.labelled / 2
    is_near_chance = accuracy.float_top1 < min(_NEAR_CHANCE * chance, chance + 10)
    if not (is_shifted or is_near_chance):
        return Check("labels", "passed", f"{top1}, and chance is {chance:.3g}%.")
    finding = f"{top1}, near chance." if is_near_chance else f"{top1}."
    if is_shifted:
        side = "above" if shift > 0 else "below"
        finding += f" {100 * count / accuracy.labelled:.0f}% of its answers are 1 {side} the label."
    advice = "Check the order of the classes (--classes) and the preprocessing (--mean, --std)."
    return Check("labels", "warning", finding, advice)


def check_layers(
    found: Attribution | None, layers: Sequence[LayerRow], sqnr_db: float | None
) -> list[Check]:
    """`sqnr_db` is that of the worst output. While it is high, no layer draws a warning."""
    names = ("worst layer", "outlier channels")
    if found is None or not layers or layers[0].error_share is None:
        return [Check(name, "not checked", _why_no_shares(found)) for name in names]
    worst, is_noticeable = layers[0], sqnr_db is not None and sqnr_db < _NOTICEABLE_DB
    stands_out = (worst.error_share or 0) > max(50, 200 / len(layers)) and is_noticeable
    finding = (
        f"'{worst.name}' causes {worst.error_share:.0f}% of the error: {worst.weight_share:.0f}% "
        f"by its weights and {worst.activation_share:.0f}% by rounding what follows."
    )
    if found.unpaired:
        finding += f" No float layer has the shape of {listed(found.unpaired)}."
    advice = "Return it to float, with --max-drop or --keep-float."
    check = Check(names[0], "warning", finding, advice) if stands_out else None
    return [check or Check(names[0], "passed", finding), _check_outliers(layers, is_noticeable)]


def _why_no_shares(found: Attribution | None) -> str:
    if found is None:
        return _NOT_EXAMINED
    if rescaled := rescaled_layers(found.matches):
        return f"the weights of {rescaled} layers were rescaled, and the file does not say how."
    if not found.matches:
        return "no integer layer has the shape of a float one."
    return "no error reaches the outputs."


def _check_outliers(layers: Sequence[LayerRow], is_noticeable: bool) -> Check:
    name = "outlier channels"
    measured = ((row.activation.channel_spread, row) for row in layers if row.activation)
    spreads = [(spread, layer) for spread, layer in measured if spread]
    if not spreads:
        return Check(name, "not checked", "no rounded tensor has several channels.")
    wide = [(spread, layer) for spread, layer in spreads if spread > _OUTLIER_SPREAD]
    share = sum(layer.activation_share or 0 for _, layer in wide)
    spread, layer = wide[0] if wide else max(spreads, key=lambda entry: entry[0])
    finding = f"after '{layer.name}', one channel is {spread:.0f} times as wide as the median one"
    if not wide:
        return Check(name, "passed", f"{finding}, and no tensor has a wider.")
    finding += f". Rounding {counted(len(wide), 'such tensor')} causes {share:.0f}% of the error."
    if share < _LARGE_SHARE or not is_noticeable:
        return Check(name, "passed", finding)
    advice = (
        "Quantize at the default effort and without --ranges, which evens channels out where it "
        "can; if that was done, use --max-drop."
    )
    return Check(name, "warning", finding, advice)


def check_dead_channels(
    counted_before: Mapping[str, tuple[int, int]], layers: Sequence[LayerRow]
) -> Check:
    """Without calibration's counts, only filters that are all zero are known to be dead."""
    name = "dead channels"
    counts = counted_before or {row.name: (row.dead_channels, row.channels) for row in layers}
    if not counts:
        return Check(name, "not checked", "there is no integer layer to look at.")
    what = "never changed in calibration" if counted_before else "have only zero weights"
    finding = "{:,} of {:,} channels {}".format(*map(sum, zip(*counts.values(), strict=True)), what)
    silent = [layer for layer, (dead, total) in counts.items() if dead > _MOSTLY_DEAD * total]
    if not silent:
        return Check(name, "passed", f"{finding}. Each gives its constant, which does no harm.")
    advice = "Check the model's weights, the preprocessing, and that the images differ."
    return Check(name, "warning", f"{finding}, nearly all of those of {listed(silent)}.", advice)


def check_float_ops(float_ops: Sequence[FloatOp], times: Sequence[LayerTime]) -> Check:
    name = "operators in float"
    if not float_ops:
        return Check(name, "passed", "every operator runs on integers.")
    finding = f"{counted(len(float_ops), 'operator')} in float"
    if not times:
        return Check(name, "not checked", f"{finding}, not timed: {_NOT_EXAMINED}")
    # Float at either end is a model's own preparation and decoding, which no flag changes.
    in_float = [step.seconds * step.kernel.startswith(("float", "convert")) for step in times]
    others = [at for at, seconds in enumerate(in_float) if not seconds] or [0]
    between = sum(in_float[others[0] : others[-1]])
    total = sum(step.seconds for step in times) or 1
    share = sum(in_float) / total
    finding += f", taking {share:.0%} of the time here."
    if between / total < _MUCH_FLOAT_TIME:
        return Check(name, "passed", finding)
    advice = "`eightfold bench --layers` shows which; to gain speed, replace them in the model."
    return Check(name, "warning", finding, advice)


def check_speed(latency: Latency) -> Check:
    times = f"({latency.int8_ms:.3g} ms against {latency.float_ms:.3g} ms)."
    if latency.int8_ms <= latency.float_ms:
        return Check("speed", "passed", f"INT8 is faster than float on our kernels {times}")
    advice = (
        "Look at what was left in float, and confirm with `eightfold bench` on an idle machine."
    )
    return Check("speed", "warning", f"INT8 is slower than float on our kernels {times}", advice)
