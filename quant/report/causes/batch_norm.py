"""Judges the preprocessing by the statistics that a BatchNorm kept from training."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ....runtime.graph.nodes import constant_of, name_of, operand
from .diagnosis import Diagnosis, figure
from .sampling import channel_rows, rms
from .scalings import OTHER_MAGNITUDE, PHOTO_BRIGHTNESS, PHOTO_CONTRAST, Scaling
from .subject import Feed, Run, Subject

# A distance of 1 is twice the contrast, or a quarter of the way from black to white. The two
# closest conventions, ImageNet's and -1 to 1, are 1.2 apart.
_MATCH, _CLOSE, _FAR = 0.5, 0.7, 3
_QUARTER = 64
_SAMPLES, _SAMPLES_PER_ALTERNATIVE = 32, 8
_CHANCE = 0.003  # the accepted probability that made-up statistics pass for measured ones


@dataclass(frozen=True)
class Moments:
    """Per channel."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, rows: list[np.ndarray]) -> "Moments":
        joined = np.concatenate(rows, axis=1)
        return cls(joined.mean(axis=1), joined.std(axis=1))


@dataclass(frozen=True)
class Tone:
    """The mean and the spread of a set of images, in pixels or in units of input."""

    brightness: float
    contrast: float
    leeway: float = 1  # the contrast may be up to this many times as much

    def __str__(self) -> str:
        return f"mean {round(self.brightness):,} and spread {figure(self.contrast)}"

    def in_pixels(self, scaling: Scaling) -> "Tone":
        return Tone(scaling.pixel(self.brightness), self.contrast * scaling.step, self.leeway)

    def distance(self, other: "Tone") -> float:
        octaves = math.log2(self.contrast / other.contrast)
        return math.hypot((self.brightness - other.brightness) / _QUARTER, octaves)

    def distance_from_photos(self) -> float:
        contrast = min(max(self.contrast, PHOTO_CONTRAST), self.contrast * self.leeway)
        return Tone(self.brightness, contrast).distance(_PHOTOS)


_PHOTOS = Tone(PHOTO_BRIGHTNESS, PHOTO_CONTRAST)


@dataclass(frozen=True)
class _Norm:
    """The live channels of a BatchNorm's input."""

    name: str
    run: Run
    live: np.ndarray
    stored: Moments

    def rows(self, feed: Feed) -> np.ndarray:
        return channel_rows(self.run(*feed)[0])[self.live]

    def observe(self, feeds: list[Feed]) -> Moments:
        return Moments.of(list(map(self.rows, feeds)))


def judge_by_batch_norm(subject: Subject, node: ir.Node, is_linear: bool) -> Diagnosis | None:
    """None if the BatchNorm proves nothing, as when its statistics were never measured on data."""
    source, mean, variance = node.inputs[0], *(constant_of(operand(node, n)) for n in (3, 4))
    if source is None or mean is None or variance is None or not variance.max() > 0:
        return None
    live = variance > 1e-6 * variance.max()
    stored = Moments(mean[live].astype(np.float64), np.sqrt(variance[live], dtype=np.float64))
    norm = _Norm(name_of(node), subject.probe([source]), live, stored)
    if is_linear and subject.scaling and (tones := _tones(subject, norm)):
        return _compare_tones(subject, subject.scaling, norm.name, *tones)
    return _compare_directly(subject, norm)


def _tones(subject: Subject, norm: _Norm) -> tuple[Tone, Tone] | None:
    """The tones of the training inputs and of the samples, in units of input.

    Each stored mean is a known linear function of the training inputs' mean colour, so that can be
    solved for. Their contrast comes from the filters that respond most to brightness.
    """
    feeds, stored = subject.feeds(_SAMPLES), norm.stored
    given = Moments.of([channel_rows(array, subject.channel_axis) for _, array in feeds])

    def on_plain(colour: np.ndarray) -> Moments:
        return norm.observe([subject.plain(feeds[0], colour)])

    colours = np.eye(len(given.mean))
    at_zero = on_plain(np.zeros(1)).mean
    slopes = np.stack([on_plain(one).mean - at_zero for one in colours], axis=1)
    to_grey = slopes.sum(axis=1, keepdims=True)
    wanted = stored.mean - at_zero
    fits = [_solve(x / stored.spread[:, None], wanted / stored.spread) for x in (slopes, to_grey)]
    colour = next((solution for solution, close in fits if close), fits[0][0])

    # Padding gives even a plain picture a spread, which is no part of its contrast.
    by_shape = {array.shape: (sample, array) for sample, array in feeds}
    plain = {shape: norm.rows(subject.plain(feed, given.mean)) for shape, feed in by_shape.items()}
    now = Moments.of([norm.rows(feed) - plain[feed[1].shape] for feed in feeds]).spread
    unpadded = stored.spread**2 - on_plain(colour).spread ** 2
    then = np.sqrt(np.maximum(unpadded, stored.spread**2 / 4))
    if not (any(close for _, close in fits) or _spreads_follow(then, now)):
        return None
    following = np.abs(to_grey[:, 0]) / then
    followers = np.argsort(-following)[: max(len(following) // 4, 2)]
    ratio = np.median(then[followers] / now[followers])
    ceiling = 1 / following.max()  # exact if that filter is a plain blur
    contrast = min(ratio * rms(given.spread), ceiling)  # exact if the samples have the same grain
    if not (0 < contrast < np.inf and ratio < np.inf and ceiling < 4 * contrast):
        return None  # filters that see only edges say nothing of brightness
    trained = Tone(colour.mean(), contrast, ceiling / contrast)
    return trained, Tone(given.mean.mean(), contrast / ratio)


def _solve(slopes: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, bool]:
    """The least-squares solution, and whether it fits too closely for chance."""
    solution = np.linalg.lstsq(slopes, wanted, rcond=None)[0]
    return solution, _explains(wanted - slopes @ solution, wanted - wanted.mean(), len(solution))


def _compare_tones(
    subject: Subject, scaling: Scaling, name: str, trained: Tone, given: Tone
) -> Diagnosis:
    implied, samples = trained.in_pixels(scaling), given.in_pixels(scaling)
    figures = (
        f"Under this preprocessing, the statistics of BatchNorm '{name}' imply training pixels of "
        f"{implied}, out of 255. The samples have {samples}."
    )
    if implied.distance(samples) < _CLOSE:
        covered = "They agree, though an error below 45 in mean or 60% in std may not show."
        return Diagnosis("passed", f"{figures} {covered}")

    def misfit(other: Scaling) -> float:
        tone = trained.in_pixels(other)
        return min(tone.distance(samples), tone.distance_from_photos())

    def matches(other: Scaling) -> bool:
        tone = trained.in_pixels(other)
        if tone.distance(samples) < _MATCH:
            return True
        # A spread above 128 is impossible for pixels, so then a match with ordinary photos will do.
        ceiling = Tone(tone.brightness, tone.contrast * tone.leeway)
        return implied.contrast > 128 and ceiling.distance(_PHOTOS) < _MATCH

    # Dark or faded samples also differ from the training set, but the implied tone is then normal.
    stated = any(other.stated and other.flags == scaling.flags for other in subject.alternatives)
    fitting = list(filter(matches, subject.alternatives))
    if fitting and not stated and misfit(scaling) > max(_CLOSE, 2 * misfit(fitting[0])):
        return Diagnosis("warning", figures, fitting[0], fitting[1:])
    beyond_black_or_white = max(-implied.brightness, implied.brightness - 255) > _QUARTER / 4
    if misfit(scaling) > _FAR or (beyond_black_or_white and misfit(scaling) > _CLOSE):
        nearest = min(subject.alternatives, key=misfit)
        solved = _solved(scaling, trained, samples)
        return Diagnosis("warning", figures, nearest if misfit(nearest) < 2 * _CLOSE else solved)
    unsure = "Samples unlike the training images would explain that as well as a wrong mean or std."
    return Diagnosis("not checked", f"{figures} {unsure}")


def _solved(scaling: Scaling, trained: Tone, samples: Tone) -> Scaling:
    std = samples.contrast / trained.contrast
    mean, channels = round(samples.brightness - trained.brightness * std), len(scaling.mean)
    words = "no usual scaling, but one near this"
    return Scaling(words, (mean,) * channels, (float(f"{std:.2g}"),) * channels, scaling.bgr)


def _compare_directly(subject: Subject, norm: _Norm) -> Diagnosis | None:
    """Behind an activation function, or for data other than images, only gross errors show."""
    stored, seen = norm.stored, norm.observe(subject.feeds(_SAMPLES))

    def misfit(moments: Moments) -> float:
        shift = (moments.mean - stored.mean) / stored.spread
        return float(np.median(np.hypot(shift, np.log2(moments.spread / stored.spread))))

    def follows(moments: Moments) -> bool:
        return _spreads_follow(stored.spread, moments.spread)

    ratio = float(np.median(seen.spread / stored.spread))
    figures = f"BatchNorm '{norm.name}' sees {figure(ratio)} times the spread of its training."
    if misfit(seen) < _CLOSE / 2 and follows(seen):
        return Diagnosis("passed", f"{figures} A small error in mean or std would not show.")
    if 1 / OTHER_MAGNITUDE < ratio < OTHER_MAGNITUDE:
        return None
    if subject.scaling is None:
        return Diagnosis("warning", figures) if follows(seen) else None
    tried = {
        other: norm.observe(subject.feeds(_SAMPLES_PER_ALTERNATIVE, other))
        for other in subject.alternatives
    }
    fitting = [s for s, moments in tried.items() if misfit(moments) < _CLOSE and follows(moments)]
    fitting.sort(key=lambda other: misfit(tried[other]))
    return Diagnosis("warning", figures, fitting[0], fitting[1:]) if fitting else None


def _spreads_follow(stored: np.ndarray, seen: np.ndarray) -> bool:
    """Whether the channels' spreads are proportional to those that were stored in training."""
    both = seen > 1e-3 * seen.max()
    if both.sum() < 3:
        return False
    then, now = np.log(stored[both]), np.log(seen[both])
    return _explains(then - now - (then - now).mean(), then - then.mean(), 1)


def _explains(left: np.ndarray, whole: np.ndarray, fitted: int) -> bool:
    """Whether the residual `left` is too small for chance. Few channels need a closer fit."""
    freedom = len(whole) - fitted
    return freedom > 0 and rms(left) < min(_CHANCE ** (1 / freedom), 0.5) * rms(whole)
