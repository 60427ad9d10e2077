"""Tells a runtime that gets a file wrong from one that only rounds differently.

In a deep model one differently rounded code changes all that follow, so two right runtimes can be
as far from each other as from float. What they share is their distance from float.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ...runtime.graph.qdq import encoding_of
from ...runtime.graph.shapes import shape_of
from ...runtime.graph.walks import output_encoding

# Ratios of the runtime's squared error to that of our kernels.
_WRONG, _WRONG_ON_A_SAMPLE = 10, 4
_FEW_VALUES, _WRONG_ON_FEW = 16, 100  # the ratio of a few errors is mostly chance
_HARMLESS = 1e-4  # of the output's own square: 40 dB
_HARMLESS_CHANGES = 0.02  # of an integer output's values

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]  # from float, our kernels and the runtime


def fault_in(output: ir.Value, results: Sequence[Triple]) -> str | None:
    """What is wrong with the runtime's values of one output, given a triple for each sample."""
    if None not in (shape_of(output) or (None,))[1:] and all(
        ours.shape == wanted.shape != theirs.shape for wanted, ours, theirs in results
    ):
        return f"has the shape {results[0][2].shape}, not {results[0][0].shape}"
    if not all(np.isfinite(theirs).all() for *_, theirs in results):
        return "holds NaN or infinity"
    alike = [r for r in results if r[0].size and r[0].shape == r[1].shape == r[2].shape]
    if not alike:
        return None
    encoding = output_encoding(output) or encoding_of(output)
    step = float(encoding.scale) if encoding else 0
    ours, theirs, harmless = np.transpose([_errors(*triple, step) for triple in alike])
    ratio = _WRONG if sum(wanted.size for wanted, *_ in alike) >= _FEW_VALUES else _WRONG_ON_FEW
    # A fault shows on most samples. A near tie that falls the other way shows on one.
    is_usual = np.mean(theirs > _WRONG_ON_A_SAMPLE * ours + harmless) >= 0.5
    if is_usual and theirs.sum() > ratio * ours.sum() + harmless.sum():
        return "is much further from float than on eightfold's kernels"
    return None


def _errors(
    wanted: np.ndarray, ours: np.ndarray, theirs: np.ndarray, step: float
) -> tuple[float, float, float]:
    """Our squared error, theirs beyond one step of the output, and one too small to matter."""
    if wanted.dtype.kind in "biu":
        changes = (float(np.sum(got != wanted)) for got in (ours, theirs))
        return next(changes) + _HARMLESS_CHANGES * wanted.size, next(changes), 0
    own, signal = (np.square(x, dtype=np.float64).sum() for x in (ours - wanted, wanted))
    beyond = np.maximum(np.abs(theirs - wanted) - step, 0)
    return own, np.square(beyond, dtype=np.float64).sum(), _HARMLESS * signal
