"""The kernels, on torch tensors: CPU tensors go to the CPU kernels and CUDA tensors to the CUDA kernels.

Their plain versions are in `yolort.ops.reference`, and for the extra branches in `yolort.core.reference`.
"""

from yolort.core.postprocess import Boxes
from yolort.core.settings import Settings
from yolort.ops.decode import Candidates, decode, from_scores
from yolort.ops.loss_config import AlignedLossConfig, LossConfig
from yolort.ops.losses import Loss, aligned_loss, region_loss
from yolort.ops.masks import masks
from yolort.ops.nms import nms
from yolort.ops.preprocess import preprocess

__all__ = [
    "AlignedLossConfig",
    "Boxes",
    "Candidates",
    "Loss",
    "LossConfig",
    "Settings",
    "aligned_loss",
    "decode",
    "from_scores",
    "masks",
    "nms",
    "preprocess",
    "region_loss",
]
