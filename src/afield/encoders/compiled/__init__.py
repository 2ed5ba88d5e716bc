"""Known architectures on the CPU: an ONNX graph for each layer, with no PyTorch."""
