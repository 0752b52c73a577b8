import pytest
import torch

from yolort.models.darknet import builtin
from yolort.models.darknet.cfg import parse_cfg
from yolort.models.darknet.heads import class_count, head_sections, read_head
from yolort.models.darknet.layers import LAYERS, Shape
from yolort.models.darknet.network import Darknet


def layer(text, *inputs):
    section = parse_cfg(f"[net] {text}".replace(" ", "\n"), "test")[1]
    shapes = [Shape(*x.shape[1:]) for x in inputs]
    module = LAYERS[section.kind](section, shapes)
    output = module(*inputs)
    assert output.shape[1:] == module.shape(*shapes)
    return output


@pytest.mark.parametrize(
    ("kind", "start"), [("reorg", [0, 2, 4, 6, 16, 18, 20, 22]), ("reorg3d", [0, 2, 8, 10, 16, 18, 24, 26])]
)
def test_reorg_is_not_space_to_depth(kind, start):
    assert layer(f"[{kind}] stride=2", torch.arange(64.0).view(1, 4, 4, 4)).flatten()[:8].tolist() == start


def test_a_pool_of_stride_one_keeps_the_grid_and_negative_values():
    x = -torch.tensor([[1.0, 2], [3, 4]])[None, None]
    assert layer("[maxpool] size=2 stride=1", x).flatten().tolist() == [-1, -2, -3, -4]
    assert layer("[local_avgpool] size=2 stride=1", x).flatten().tolist() == [-2.5, -3, -3.5, -4]


def test_a_pool_rounds_an_odd_side_up():
    assert layer("[maxpool] size=2 stride=2", -torch.arange(3.0).view(1, 1, 1, 3)).flatten().tolist() == [0, -2]


def test_a_route_cuts_each_source():
    a, b = torch.arange(4.0).view(1, 4, 1, 1), torch.tensor([10.0, 11]).view(1, 2, 1, 1)
    assert layer("[route] layers=-1,-2 groups=2 group_id=1", a, b).flatten().tolist() == [2, 3, 11]


def test_a_shortcut_sums_only_what_both_have():
    ones, small = torch.ones(1, 2, 2, 2), torch.full((1, 1, 1, 1), 10.0)
    assert layer("[shortcut] from=-2 alpha=2 beta=3", ones, small).flatten().tolist() == [32] + [1] * 7
    assert layer("[shortcut] from=-2", small, torch.arange(1.0, 9).view(1, 2, 2, 2)).item() == 11


FLOATS = {
    "yolov2": 50_983_561,
    "yolov2-voc": 50_676_061,
    "yolov2-tiny": 11_237_145,
    "yolov2-tiny-voc": 15_867_885,
    "yolov3": 62_001_757,
    "yolov3-spp": 63_052_381,
    "yolov3-tiny": 8_858_734,
    "yolov4-tiny": 6_062_814,
    "darknet19": 20_856_776,
    "darknet53": 41_645_640,
}


@pytest.mark.parametrize("name", FLOATS)
def test_built_in_models_have_the_size_of_the_published_files(name):
    assert Darknet(builtin.builtin_sections(name)).stored_count() == FLOATS[name]


@pytest.mark.parametrize("name", builtin.BUILTIN)
def test_built_in_models_are_the_stock_cfgs(name, data):
    def described(sections):
        network = Darknet(sections)
        layers = [(type(one), getattr(one, "activation", None), getattr(one, "size", None)) for one in network.steps]
        return layers, network.sources, network.shapes((96, 160)), list(map(read_head, head_sections(sections)))

    cfg = (
        f"models/yolo-fastest/{name.replace('fastest', 'fastest-1.1')}" if "fastest" in name else f"darknet-cfg/{name}"
    )
    stock = parse_cfg((data / f"{cfg}.cfg").read_text(), name)
    assert described(builtin.builtin_sections(name)) == described(stock)


@pytest.mark.parametrize(
    ("name", "floats", "classes"),
    [
        ("yolov4", 64_429_405, 80),
        ("yolov4-csp", 52_986_205, 80),
        ("yolov7-tiny", 6_241_885, 80),
        ("yolo9000", 48_807_501, 9418),
    ],
)
def test_other_stock_cfgs_import_without_a_warning(name, floats, classes, data, caplog):
    network = Darknet(parse_cfg((data / "darknet-cfg" / f"{name}.cfg").read_text(), name))
    assert (network.stored_count(), class_count(network), caplog.messages) == (floats, classes, [])


def test_built_in_names_are_darknets(data):
    for names, file in (builtin.COCO_NAMES, "coco.names"), (builtin.VOC_NAMES, "voc.names"):
        assert list(names) == (data / "darknet-cfg" / file).read_text().splitlines()
