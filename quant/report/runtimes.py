"""What each written file did on its own runtime."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..scheme.search import TOGETHER, WIDEN, Step
from .words import counted

PRICED_TARGETS = ("onnxruntime", "openvino", "litert")  # where the costly steps are timed


@dataclass(frozen=True)
class RuntimeResult:
    """Both SQNRs are the worst output's against the float model, on the same `samples`."""

    path: str
    target: str
    runtime: str
    stands_in_for: str | None = None
    not_checked: str | None = None  # the reason
    samples: int = 0
    sqnr_db: float | None = None
    kernels_sqnr_db: float | None = None
    float_ms: float | None = None
    int8_ms: float | None = None
    # From the last costly step back: the time without that step and the later ones.
    without_step_ms: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_slower(self) -> bool:
        return bool(self.float_ms and self.int8_ms and self.int8_ms > self.float_ms)


def runtime_lines(result: RuntimeResult) -> Iterator[str]:
    if result.not_checked:
        yield f"{result.path} was not checked with {result.runtime}: {result.not_checked}"
        return
    yield f"{result.path} on {result.runtime}: {_agreement(result)}"
    if result.stands_in_for:
        yield f"  that is a stand-in for {result.stands_in_for}, so it was not timed"
    elif result.int8_ms and result.float_ms:
        times = f"FP32 {result.float_ms:.3g} ms, INT8 {result.int8_ms:.3g} ms"
        ratio = result.int8_ms / result.float_ms
        if result.is_slower:
            yield f"  slower than float there: {times}, {ratio:.2f} times as long"
        else:
            yield f"  {times} there, {1 / ratio:.2f} times as fast"
    elif result.int8_ms:
        yield f"  INT8 {result.int8_ms:.3g} ms on this machine; float was not timed there"


def _agreement(result: RuntimeResult) -> str:
    samples = counted(result.samples, "sample")
    if result.sqnr_db is None or result.kernels_sqnr_db is None:
        return f"it ran {samples}, and has no output with an SQNR"
    ours = f" ({result.kernels_sqnr_db:.1f} on our kernels)" * (result.target != "eightfold")
    return f"SQNR {result.sqnr_db:.1f} dB against float on {samples}{ours}"


def trade_lines(results: Sequence[RuntimeResult], steps: Sequence[Step]) -> Iterator[str]:
    """What each costly step gains, and what it costs on the first file's runtime."""
    if not results or not (slower := results[0].int8_ms):
        return
    kept = [(step.name, step.divergence) for step in steps if step.kept and step.divergence]
    gains = {name: 1 - after / before for (_, before), (name, after) in itertools.pairwise(kept)}
    for name, faster in results[0].without_step_ms.items():
        gain = max(gains.get(name, 0), 0) or gains.get(TOGETHER)
        gained = f"{gain:.0%} less loss on the held-back samples" if gain else "its gain is unknown"
        yield f"{name}: {gained}"
        times = f"{slower:.3g} ms against {faster:.3g} without"
        remedy = "; --activations 8 leaves it out" * (name == WIDEN)
        yield f"  {slower / faster:.2f} times the time on {results[0].runtime}, {times}{remedy}"
        slower = faster
