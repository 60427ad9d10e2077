"""What each written file did on its own runtime."""

from collections.abc import Iterator
from dataclasses import dataclass

from .words import counted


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
