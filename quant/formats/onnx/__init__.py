"""ONNX: its files, its old opsets, and the operators that onnxruntime adds."""
