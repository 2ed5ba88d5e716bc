"""A model at work: on files, over HTTP, as an ONNX graph, and on many machines."""
