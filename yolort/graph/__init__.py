"""ONNX graphs: writing, rewriting, lowering and quantising them."""
