"""Preprocess, decode, NMS, gather and masks in plain NumPy, one image at a time.

They share no code with the kernels, which are tested and verified against them.
"""

from yolort.core.reference.decode import decode
from yolort.core.reference.extras import gather, mask_logits
from yolort.core.reference.nms import nms
from yolort.core.reference.preprocess import preprocess

__all__ = ["decode", "gather", "mask_logits", "nms", "preprocess"]
