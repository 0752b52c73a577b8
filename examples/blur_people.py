"""Blur the people in a video by their masks.

python examples/blur_people.py yolov8n-seg.onnx street.mp4 blurred.mp4

A person whom the model misses in a frame is not blurred in it, so look at the result before you publish it.
"""

import sys

import numpy as np
from PIL import Image, ImageFilter

from yolort import Detector, VideoWriter

model, video, out = sys.argv[1:]

with Detector(model, classes="person", conf=0.1) as detector, VideoWriter(out) as writer:
    for result in detector.stream(video):
        frame = result.frame.copy()
        masks = result.detections.cropped_masks
        if masks is None:
            sys.exit(f"{model} gives no masks. Use a segmentation model.")
        for index, (left, top, right, bottom) in enumerate(masks.windows):
            patch = frame[top:bottom, left:right]
            blurred = Image.fromarray(patch).filter(ImageFilter.GaussianBlur(max(patch.shape) / 20))
            np.copyto(patch, np.asarray(blurred), where=masks[index][..., None])
        writer.write(frame, result.time)
