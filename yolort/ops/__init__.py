"""The kernels, on torch tensors: CPU tensors go to the CPU kernels and CUDA tensors to the CUDA kernels.

Each op has a plain version of the same name in `yolort.ops.reference`.
"""

from yolort.core.postprocess import Boxes
from yolort.core.settings import Settings
from yolort.ops.decode import Candidates, decode, from_scores
from yolort.ops.loss_config import LossConfig
from yolort.ops.masks import masks
from yolort.ops.nms import nms
from yolort.ops.preprocess import preprocess
from yolort.ops.region_loss import Loss, region_loss

__all__ = [
    "Boxes",
    "Candidates",
    "Loss",
    "LossConfig",
    "Settings",
    "decode",
    "from_scores",
    "masks",
    "nms",
    "preprocess",
    "region_loss",
]
