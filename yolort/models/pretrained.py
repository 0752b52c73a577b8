"""YOLOv2 and YOLOv3 heads on an ImageNet backbone from timm."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.heads import Head
from yolort.core.spec import Size, Spec, parse_size
from yolort.models.darknet.builtin import V2_ANCHORS, V3_ANCHORS
from yolort.models.model import Model

# The papers' COCO anchors: YOLOv2's in cells, YOLOv3's in pixels from the coarsest head to the finest.
_REGION_ANCHORS = np.reshape(V2_ANCHORS, (5, 2)).tolist()
_YOLO_ANCHORS = np.reshape(V3_ANCHORS, (3, 3, 2))[::-1].tolist()
_STRIDES = {"yolov2": (16, 32), "yolov3": (8, 16, 32)}


def _block(inputs: int, outputs: int, size: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1, inplace=True))


class _Passthrough(nn.Module):
    """YOLOv2's neck: the stride-16 features are folded into the stride-32 grid."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_block(channels[0], width // 2, 1), nn.PixelUnshuffle(2))
        self.coarse = nn.Sequential(_block(channels[1], 2 * width, 1), _block(2 * width, 2 * width, 3))
        self.merge = _block(4 * width, 4 * width, 3)
        self.widths = [4 * width]

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [self.merge(torch.cat([self.fine(features[0]), self.coarse(features[1])], 1))]


class _Pyramid(nn.Module):
    """YOLOv3's neck: each scale is joined by the coarser one, upsampled."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.widths = [2 * width, 3 * width // 2, width]
        inputs = [own + above for own, above in zip(channels[::-1], [0, *self.widths[:-1]], strict=True)]
        self.joins = nn.ModuleList(
            nn.Sequential(_block(count, out, 1), _block(out, out, 3))
            for count, out in zip(inputs, self.widths, strict=True)
        )
        self.finishes = nn.ModuleList(_block(out, out, 3) for out in self.widths)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        outputs, above = [], None
        for feature, join, finish in zip(features[::-1], self.joins, self.finishes, strict=True):
            if above is not None:
                feature = torch.cat([nn.functional.interpolate(above, scale_factor=2.0), feature], 1)
            above = join(feature)
            outputs.append(finish(above))
        return outputs


class TimmNetwork(nn.Module):
    """Takes RGB in [0, 1] and normalises it as the backbone expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any, family: str, width: int, spec: Spec) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name]).view(1, 3, 1, 1))
        self.backbone = backbone
        self.neck = (_Passthrough if family == "yolov2" else _Pyramid)(backbone.feature_info.channels(), width)
        if len(spec.heads) != len(self.neck.widths):
            raise YolortError(f"a {family} network has {len(self.neck.widths)} heads, not {len(spec.heads)}.")
        self.heads = nn.ModuleList(
            nn.Conv2d(channels, head.channels(spec.classes), 1)
            for channels, head in zip(self.neck.widths, spec.heads, strict=True)
        )
        for head in self.head_convolutions():
            nn.init.normal_(head.weight, std=0.01)
            nn.init.zeros_(head.get_parameter("bias"))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.neck(self.backbone((images - self.mean) / self.std))
        return tuple(head(feature) for head, feature in zip(self.heads, features, strict=True))

    def head_convolutions(self) -> list[nn.Conv2d]:
        return [head for head in self.heads if isinstance(head, nn.Conv2d)]

    def backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters())


def timm_model(name: str, names: Sequence[str], size: Size | None = None, pretrained: bool = True) -> Model:
    """The model for a name such as "yolov3-resnet18" or "yolov2-resnet50.a1_in1k"."""
    family, _, backbone = name.partition("-")
    if family == "yolov2":
        heads = [Head("region", _REGION_ANCHORS, scale_xy=2.0)]
    else:
        heads = [Head("yolo", anchors, scale_xy=2.0) for anchors in _YOLO_ANCHORS]
    spec = Spec(parse_size(size or 416), tuple(heads), tuple(names), "letterbox")
    features = _backbone(backbone, family, pretrained)
    # The neck grows with the backbone, so that it stays the smaller part of the work.
    millions = sum(parameter.numel() for parameter in features.parameters()) / 1e6
    width = 64 if millions < 15 else 128
    architecture = {"kind": "timm", "family": family, "backbone": backbone, "width": width}
    return Model(TimmNetwork(features, family, width, spec), spec, architecture)


def timm_network(architecture: dict[str, Any], spec: Spec, pretrained: bool = False) -> nn.Module:
    """The network that a checkpoint's `architecture` describes."""
    family, width = architecture["family"], architecture["width"]
    if not isinstance(width, int) or not 2 <= width <= 1024:
        raise YolortError(f"the neck's width is {width!r}. It must be from 2 to 1024.")
    head_bytes = 16 * width * sum(head.channels(spec.classes) for head in spec.heads)
    limits.check(head_bytes, limits.TENSOR_BYTES, "the size of the heads in bytes", "Use fewer classes.")
    return TimmNetwork(_backbone(architecture["backbone"], family, pretrained), family, width, spec)


class DownloadError(YolortError):
    """A backbone's weights could not be fetched."""


def _backbone(name: str, family: str, pretrained: bool) -> nn.Module:
    import timm

    # timm would also take "hf-hub:" and "local-dir:" sources, which a checkpoint must not be able to name.
    if family not in _STRIDES or not re.fullmatch(r"\w+(\.[\w-]+)?", name) or not timm.is_model(name):
        raise YolortError(
            f"'{family}-{name}' is not a known model. Write yolov2- or yolov3- and a timm backbone: yolov3-resnet18."
        )
    try:
        with torch.device("meta"):
            probe: Any = timm.create_model(name, features_only=True)
        strides = probe.feature_info.reduction()
        indices = [len(strides) - 1 - strides[::-1].index(stride) for stride in _STRIDES[family]]
        if str(getattr(probe, "output_fmt", "NCHW")).endswith("NHWC"):
            raise ValueError("its features are channels-last")
    except (AttributeError, RuntimeError, ValueError) as error:
        raise YolortError(
            f"the backbone {name} gives no feature maps at strides {_STRIDES[family]} ({error})."
            " Choose a convolutional one, such as resnet18."
        ) from error
    source = {"file": _download(name, probe.pretrained_cfg)} if pretrained else None
    with _quiet("timm"):  # it warns of the classifier's weights, which a detector does not use
        return timm.create_model(
            name, pretrained, features_only=True, out_indices=indices, pretrained_cfg_overlay=source
        )


def _download(name: str, config: dict[str, Any]) -> str:
    """The safetensors file alone: timm's own loader would fall back on a pickle."""
    import huggingface_hub.constants

    if not (repository := config.get("hf_hub_id")):
        raise YolortError(f"the backbone {name} has no published weights. Choose another, or train from scratch.")
    try:
        with _no_telemetry(huggingface_hub.constants):
            with contextlib.suppress(OSError, ValueError):
                return huggingface_hub.hf_hub_download(repository, "model.safetensors", local_files_only=True)
            return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the client's errors share no base class across its versions
        raise DownloadError(
            f"cannot download {repository} from Hugging Face ({type(error).__name__}). Check the network, or train a"
            " model that needs no download, such as --model yolov3-tiny."
        ) from error


@contextlib.contextmanager
def _no_telemetry(hub_constants: Any) -> Iterator[None]:
    """Hugging Face's client has only this global switch, so the calling program gets its own setting back."""
    before, hub_constants.HF_HUB_DISABLE_TELEMETRY = hub_constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        hub_constants.HF_HUB_DISABLE_TELEMETRY = before


@contextlib.contextmanager
def _quiet(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
