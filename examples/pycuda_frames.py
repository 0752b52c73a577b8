"""A PyCUDA frame, read where it lies: python examples/pycuda_frames.py engine.plan photo.jpg"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401 (not autoinit: memory of another context is out of the detector's reach)
from PIL import Image
from pycuda import gpuarray

from yolort import Detector


def main(plan: str, photo: str) -> None:
    with Detector(plan, color="rgb") as detector:
        frame = gpuarray.to_gpu(np.array(Image.open(photo).convert("RGB")))
        print(", ".join(detector(frame).class_name))


if __name__ == "__main__":
    main(*sys.argv[1:])
