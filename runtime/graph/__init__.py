"""The graph layer: how every stage reads and edits an `onnx_ir` graph."""
