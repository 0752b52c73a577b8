"""ONNX graphs: canonicalising, writing, lowering and quantising them."""
