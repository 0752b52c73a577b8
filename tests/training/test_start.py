"""What is settled before the first step, and the order of the batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from yolort.common.errors import YolortError
from yolort.data.dataset import open_dataset
from yolort.models import pretrained
from yolort.models.checkpoint import read_checkpoint, save_checkpoint
from yolort.training import start
from yolort.training.detection import Detection, training_sizes
from yolort.training.loader import Loader
from yolort.training.recipe import DetectionRecipe, Recipe
from yolort.training.schedule import rate_factor
from yolort.training.training_data import gather
from yolort.training.world import World

pytestmark = pytest.mark.slow
CPU = torch.device("cpu")


def test_sizes_around_416_are_darknets():
    assert training_sizes((416, 416)) == [(side, side) for side in range(320, 609, 32)]
    assert training_sizes((608, 352))[0] == (480, 288)


def test_a_new_size_every_ten_batches_and_the_models_own_at_the_end(shapes, cfgs):
    training_data = gather(shapes, True, 0)
    model, recipe, _ = start.start(cfgs["yolo"], None, 256, training_data, DetectionRecipe(epochs=10, batch=2), CPU)
    task = Detection(model, training_data, recipe)
    loader = Loader(task.batch, 48, recipe, World(CPU), 0)
    widths = np.array([loader.take(step, 0)[0].shape[2] for step in range(240)]).reshape(-1, 10)
    assert (widths == widths[:, :1]).all()
    assert len(set(widths[:, 0])) > 3
    assert (widths[-4:] == 256).all()


def test_processes_share_out_an_epoch():
    feeds = [Loader(None, 12, Recipe(epochs=2, batch=3), World(CPU, rank, 2), 0) for rank in (0, 1)]
    first, second = (
        np.concatenate([loader.order(step, 0).indices for loader in feeds for step in steps])
        for steps in ((0, 1), (2, 3))
    )
    assert sorted(first) == sorted(second) == list(range(12))
    assert first.tolist() != second.tolist()


def test_the_rate_warms_up_and_falls():
    rates = [rate_factor(step, step / 100, 0.1) for step in (0, 5, 10, 50, 100)]
    assert rates == pytest.approx([0.001, 0.497, 0.976, 0.51, 0.02], abs=1e-3)


def test_the_input_takes_the_images_shape_and_grows_for_small_objects(shapes):
    split = open_dataset(shapes).read("train")
    assert start.input_size(split, CPU) == (320, 256)
    wide = [replace(sample, size=(3840, 2160)) for sample in split.samples]
    assert start.input_size(replace(split, samples=wide), CPU) == (800, 448)


@pytest.mark.parametrize(("kind", "unit"), [("yolo", 1), ("region", 16)])
def test_anchors_are_fitted_in_the_heads_units(shapes, cfgs, kind, unit):
    training_data = gather(shapes, True, 0)
    fitted = start.start(cfgs[kind], None, None, training_data, DetectionRecipe(), CPU)[0].spec.heads[0].anchors
    assert 16 < np.min(fitted) * unit < np.max(fitted) * unit < 36  # the shapes' own range at this size
    kept = (
        start.start(cfgs[kind], None, None, training_data, DetectionRecipe(anchors="keep"), CPU)[0]
        .spec.heads[0]
        .anchors
    )
    assert kept == ((1, 1), (3, 3))


@pytest.mark.parametrize(
    ("name", "shapes_of_heads"),
    [("yolov2-resnet18", [(35, 2, 3)]), (f"yolov3-{start.DEFAULT_BACKBONE}", [(21, 2, 3), (21, 4, 6), (21, 8, 12)])],
)
def test_timm_models_survive_a_checkpoint(name, shapes_of_heads, tmp_path):
    model = pretrained.timm_model(name, ("a", "b"), "96x64", pretrained=False).eval()
    assert model.head_shapes() == shapes_of_heads
    save_checkpoint(model, tmp_path / "model.safetensors")
    images = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(read_checkpoint(tmp_path / "model.safetensors")[0](images), model(images))


@pytest.mark.parametrize("backbone", ["nonesuch", "hf-hub:timm/resnet18.a1_in1k", "vit_tiny_patch16_224", "resnet18.x"])
def test_unfit_backbones_are_refused(backbone):
    with pytest.raises(YolortError, match="resnet18"):
        pretrained.timm_model(f"yolov3-{backbone}", ("a",), 64, pretrained=False)


def test_the_default_model_is_pretrained(shapes):
    try:
        model, recipe, _ = start.start(None, None, 64, gather(shapes, True, 0), DetectionRecipe(), CPU)
    except pretrained.DownloadError as error:
        pytest.skip(str(error))
    norms = [module for module in model.network.backbone.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    assert all(norm.running_mean.any() for norm in norms)
    assert (recipe.frozen_stride, recipe.batch, recipe.epochs) == (4, 4, 300)
