"""Running a model in torch, with no plan: during training, and for classifiers, which are never built."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from yolort import ops
from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.core import driver
from yolort.core.devices import DeviceName, choose_device
from yolort.data.split import Sample
from yolort.models.model import Model


def torch_device(name: DeviceName, local_rank: int = 0) -> torch.device:
    """Under torchrun, a device that names no number is the process's own GPU."""
    device = choose_device(name, local_rank)
    if device.obstacle and driver.cuda_version():
        log.warning("Using the CPU, since %s.", device.obstacle)
    return torch.device(str(device))


def outputs(
    model: Model, images: Iterable[tuple[Sample, np.ndarray]], batch: int
) -> Iterator[tuple[list[tuple[Sample, np.ndarray]], tuple[Tensor, ...], Tensor]]:
    """For each batch of RGB images: those images, the model's raw outputs, and the geometry of their resizing."""
    device, remaining = next(model.parameters()).device, iter(images)
    while chunk := list(itertools.islice(remaining, batch)):
        inputs, geometry = ops.preprocess(
            [rgb for _, rgb in chunk], model.spec.size, model.spec.resize, model.spec.preprocessing, color="rgb"
        )
        with torch.no_grad():
            raw = model(inputs.to(device, memory_format=torch.channels_last))
        yield chunk, raw, geometry


def top_scores(
    model: Model, images: Iterable[tuple[Sample, np.ndarray]], of_model: np.ndarray, batch: int = 16
) -> dict[str, float]:
    """The shares of the images whose class is the likeliest, and among the five likeliest. See `Matched.of_model`."""
    hits = []
    for chunk, (logits,), _ in outputs(model, images, batch):
        guesses = of_model[logits.topk(min(5, logits.shape[1])).indices.cpu().numpy()]
        hits.append(guesses == np.stack([sample.class_id for sample, _ in chunk]))
    if not hits:
        raise YolortError("none of the images to score can be read. Check that they open.")
    table = np.concatenate(hits)
    return {"top1": float(table[:, 0].mean()), "top5": float(table.any(1).mean())}
