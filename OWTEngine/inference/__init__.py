"""Use a model: encode, decode, mask and measure. Needs ONNX Runtime, not torch."""
