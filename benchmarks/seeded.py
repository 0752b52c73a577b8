"""Models with seeded weights, which take as long as trained ones and give a handful of boxes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolort.common.files import read_names
from yolort.core.spec import Size
from yolort.core.tree import read_tree
from yolort.images import builtin_images
from yolort.models.darknet.cfg import render_cfg
from yolort.models.darknet.heads import with_spec
from yolort.models.darknet.network import Darknet
from yolort.models.darknet.weights import write_weights
from yolort.models.load import start_model
from yolort.models.model import Model
from yolort.ops import preprocess


def seeded_model(
    source: str | Path,
    classes: int = 80,
    size: Size | None = None,
    boxes: int = 20,
    picture: Any = None,
    sharpness: float = 1,
) -> Model:
    """Batch norm's variances are near 1. In `image`, about `boxes` of each head have an objectness above a half.

    At a `sharpness` of 3, few scores are middling, as in a trained model.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = start_model(source, None, [f"class {k}" for k in range(classes)], size).eval()
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None:
                norm.weight.mul_(torch.empty_like(norm.weight).uniform_(0.9, 1.1))
                norm.bias.normal_(std=0.05)
                norm.running_mean.normal_(std=0.05)
                norm.running_var.uniform_(0.8, 1.2)

        def calibrate(convolution: Any, _: Any, output: Tensor) -> Tensor:
            values = output.unflatten(1, (-1, 5 + classes))
            gain = (
                torch.tensor([1, 1, 0.3, 0.3, 2 * sharpness] + [1.5 * sharpness] * classes).repeat(values.shape[1])
                / output.std()
            )
            objectness = (values[:, :, 4] * gain[4]).flatten()
            bias = torch.zeros_like(values[0, :, :, 0, 0])
            bias[:, 4] = -objectness.quantile(max(1 - boxes / len(objectness), 0.5))
            bias[:, 5:] = 1 - (values[:, :, 5:] * gain[5]).amax(2).mean()
            convolution.weight.mul_(gain[:, None, None, None])
            convolution.bias.copy_(bias.flatten())
            return output

        assert isinstance(model.network, Darknet)
        hooks = [convolution.register_forward_hook(calibrate) for convolution in model.network.head_convolutions()]
        model(preprocess([builtin_images()[0] if picture is None else picture], model.spec.size)[0])
        for hook in hooks:
            hook.remove()
    return model


def seeded_yolo9000(folder: Path, size: Size | None = None, picture: Any = None) -> Model:
    """From the published cfg, tree and names. Its scores are sharp, and lean to COCO's classes."""
    names = read_names(folder / "9k.names")
    model = seeded_model(folder / "yolo9000.cfg", len(names), size, picture=picture, sharpness=3)
    model.spec = replace(model.spec, names=names, tree=(tree := read_tree(folder / "9k.tree")[0]))
    coco = {node for line in read_names(folder / "coco9k.map") for node in (int(line), *tree.ancestors(int(line)))}
    head: Any = model.network.head_convolutions()[0]  # type: ignore[operator]
    head.bias.data.view(-1, 5 + len(names))[:, [5 + node for node in coco]] += 20
    return model


def darknet_files(model: Model, folder: Path) -> tuple[Path, Path]:
    """The model as a cfg and weights, for the peers that read those."""
    assert isinstance(model.network, Darknet)
    cfg, weights = folder / "model.cfg", folder / "model.weights"
    write_weights(model.network, weights)
    sections = with_spec(model.network.sections, model.spec)
    cfg.write_text(render_cfg([sections[0].changed(batch=1, subdivisions=1), *sections[1:]]))
    return cfg, weights
