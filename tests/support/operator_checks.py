"""Holds the integer operators against onnxruntime, which runs the same QDQ graph in float."""

import numpy as np

from .oracles import run_onnxruntime
from .qdq import Quantized


def check_against_onnxruntime(b, *outputs, float_ops=(), differing=0.01):
    """Every ISA equals the reference, and its codes equal onnxruntime's but for near ties."""
    names = [y.codes if isinstance(y, Quantized) else y for y in outputs]
    results = b.check(*names, float_ops=float_ops)
    for ours, theirs in zip(results, run_onnxruntime(b.proto(*names), b.feeds), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype == np.float32:
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(np.abs(theirs).max(), 1))
        else:
            gap = np.abs(ours.astype(int) - theirs)
            assert gap.max() <= 1
            # Float32 itself is off by a fair part of a 16-bit step.
            assert np.count_nonzero(gap) <= 1 + differing * gap.size * ours.itemsize**3
    return results
