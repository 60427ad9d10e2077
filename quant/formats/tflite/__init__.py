"""TFLite models. A file or a recipe becomes a `network.Network`, which `translate` makes ONNX."""
