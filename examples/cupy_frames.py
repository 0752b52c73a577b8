"""A CuPy frame in, and boxes that stay on the GPU: python examples/cupy_frames.py engine.plan photo.jpg"""

import sys

import cupy
import numpy as np
from PIL import Image

from yolort import Detector


def main(plan: str, photo: str) -> None:
    with Detector(plan, color="rgb") as detector, cupy.cuda.Stream(non_blocking=True):
        frame = cupy.asarray(np.array(Image.open(photo).convert("RGB")))
        print(", ".join(detector(frame).class_name))  # read in place, after the work queued on this stream

        boxes, _scores, _classes, counts = map(cupy.from_dlpack, detector.on_device(frame))
        found = boxes[0, : int(counts[0])]
        print(f"{len(found)} boxes cover {float((found[:, 2:] - found[:, :2]).prod(1).sum()):.0f} pixels")


if __name__ == "__main__":
    main(*sys.argv[1:])
