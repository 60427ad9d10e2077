"""Quantizes a float model through the public interface, and scores what comes out."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eightfold.quant import quantize
from eightfold.runtime import Session

from .oracles import run_onnxruntime
from .qdq import check_isas


def sqnr_db(actual, expected, axis=None):
    noise = np.square(actual - expected, dtype=float).sum(axis)
    return 10 * np.log10(np.square(expected, dtype=float).sum(axis) / noise)


class Outcome(NamedTuple):
    """`actual` and `expected` stack the first output of each sample."""

    model: ir.Model
    report: object
    float_ops: list[str]
    actual: np.ndarray
    expected: np.ndarray


def quantize_and_run(b, *outputs, **options):
    """Also checks that every ISA gives the same bytes, and that onnxruntime comes close."""
    result = quantize(b.model(*outputs), b.samples(48), threads=1, **options)
    session, tests = Session(result.model), b.samples(8, seed=1)
    float_ops = [node.op_type for node in session.float_nodes]
    check_isas(result.model, tests[0], float_ops, thread_counts=(1,))
    actual = np.array([next(iter(session.run(x).values())) for x in tests])
    expected, theirs = (
        np.array([run_onnxruntime(proto, x)[0] for x in tests])
        for proto in (b.proto(*outputs), ir.to_proto(result.model))
    )
    # A bilinear Resize has exact ties. One code there changes the roundings of later layers.
    assert np.linalg.norm(actual - theirs) <= 0.75 * np.linalg.norm(actual - expected)
    return Outcome(result.model, result.report, float_ops, actual, expected)
