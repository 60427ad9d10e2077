"""Writes quantized constants into a graph."""

import numpy as np
import onnx_ir as ir

from ...runtime.graph.building import Builder


def dequantized_constant(
    builder: Builder, name: str, codes: np.ndarray, scales: np.ndarray, axis: int
) -> ir.Value:
    operands = [builder.constant(codes, f"{name}.codes"), builder.constant(scales, f"{name}.scale")]
    if codes.dtype == np.int8:  # onnxruntime's Gemm fusion needs it spelled out
        operands.append(builder.constant(np.zeros(len(scales), np.int8), f"{name}.zero_point"))
    return builder.op("DequantizeLinear", *operands, name=f"{name}.rounded", axis=axis)
