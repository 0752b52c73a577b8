"""The decode op. Its outputs have fixed shapes, and it does not wait for the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from yolort.common.errors import YolortError
from yolort.core.heads import Head
from yolort.core.postprocess import Postprocess, Thresholds
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.ops.device import KernelDevice, readable


@dataclass(frozen=True, eq=False)
class Candidates:
    """What `decode` hands to `nms`. Boxes are numbered by head, then anchor, then row, then column."""

    postprocess: Postprocess
    heads: list[torch.Tensor]  # NMS reads the class scores from these, so leave them unchanged until then
    spec: Spec
    settings: Settings
    device: KernelDevice

    @property
    def best(self) -> torch.Tensor:
        """[batch, boxes]: each box's highest passing score, or 0."""
        return self.postprocess.best

    @property
    def xyxy(self) -> torch.Tensor:
        """[batch, boxes, 4] corners in input pixels; zero where `best` is."""
        return self.postprocess.records[..., :4].view(torch.float32).where(self.best[..., None] > 0, 0)


def decode(
    heads: Sequence[torch.Tensor], spec: Spec, settings: Settings | None = None, *, device: KernelDevice | None = None
) -> Candidates:
    """Decode the boxes of raw heads, [batch, channels, rows, columns], that have a passing score."""
    heads, settings = readable(heads), settings or Settings()
    device, batch = device or KernelDevice(heads[0].device), len(heads[0])
    postprocess = Postprocess(spec, [head.shape for head in heads], batch, device)
    with device.kernels() as kernels:
        postprocess.decode(kernels, heads, Thresholds.of(settings, spec, batch, device))
    return Candidates(postprocess, heads, spec, settings, device)


def from_scores(
    xyxy: torch.Tensor, scores: torch.Tensor, settings: Settings | None = None, *, device: KernelDevice | None = None
) -> Candidates:
    """Candidates for `nms` from boxes of your own, [batch, boxes, 4], and their scores, [batch, boxes, classes]."""
    if scores.ndim != 3 or xyxy.shape != (*scores.shape[:2], 4):
        raise YolortError(
            f"the boxes are {tuple(xyxy.shape)} and the scores {tuple(scores.shape)}. "
            "Pass [batch, boxes, 4] and [batch, boxes, classes]."
        )
    rows = torch.cat([xyxy.float(), torch.ones_like(xyxy[..., :1]), scores.float()], dim=2)
    if not rows.shape[1]:
        rows = rows.new_zeros(len(rows), 1, rows.shape[2])
    spec = Spec((1, 1), (Head("boxes"),), tuple(map(str, range(scores.shape[2]))))
    return decode([rows.transpose(1, 2)[:, :, None]], spec, settings, device=device)
