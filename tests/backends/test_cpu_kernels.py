"""Each CPU kernel against torch in float64, on each instruction set, between guard zones."""

import copy
import json

import numpy as np
import pytest
import torch
from support.small_networks import ACTIVATIONS, INPUT, Net

from yolort import _C
from yolort.backends.native.schedule import UnsupportedError

# The largest error in any value, as a share of the tensor's largest value or of 1.
ERRORS = {"fp32": 1e-5, "int16": 2e-3, "bf16": 1.5e-2}
FORMS = [
    (instructions, precision)
    for instructions in _C.instruction_sets()
    for precision in (["bf16"] if instructions == "avx512_bf16" else ["fp32", "int16"])
]
GRIDS = [(1, 1), (13, 7), (2, 31)]
CHANNELS = [(3, 17), (17, 255), (255, 3), (48, 80)]
grids, channels = pytest.mark.parametrize("grid", GRIDS, ids=str), pytest.mark.parametrize("pair", CHANNELS, ids=str)
pytestmark = pytest.mark.skipif(not FORMS, reason="this processor has no AVX2")


def check(net, *heads, method=""):
    """Also, any number of threads gives the same bits."""
    net.finish(*heads)
    for form in FORMS:
        network = net.load(*form)
        assert any(method in one for one in network.methods), network.methods
        alone = net.run(network)
        for found, wanted in zip(alone, net.wanted, strict=True):
            error = float(np.abs(found - wanted).max() / np.abs(wanted).max(initial=1))
            assert error <= ERRORS[form[1]], form
        for threads in 2, 5:
            assert all((a == b).all() for a, b in zip(alone, net.run(network, threads), strict=True)), (form, threads)
    return [operation["kind"] for operation in net.program["operations"]]


def through_the_arena(net, x):
    """Two heads: a tensor that is stored in the arena and copied out, and a layer that reads its padding too."""
    return x, net.conv(x, 5, 1)


@grids
@channels
@pytest.mark.parametrize(("size", "method"), [(1, "1x1"), (3, "Winograd")])
def test_convolution_of_stride_1(grid, pair, size, method):
    net = Net(*grid)
    x = net.features(pair[0])
    into_head, into_arena = (net.conv(x, pair[1], size, activation="leaky") for _ in range(2))
    check(net, into_head, *through_the_arena(net, into_arena), method=method)


@pytest.mark.parametrize(
    ("grid", "pair", "tile"),
    [((2, 2), (40, 70), 2), ((12, 15), (40, 70), 3), ((64, 52), (17, 33), 4), ((40, 40), (130, 150), 4)],
    ids=str,
)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [2, 0, 0, 2]], ids=str)
def test_each_winograd_tile(grid, pair, tile, pads):
    net = Net(*grid)
    check(net, net.conv(net.features(pair[0]), pair[1], 3, pads=pads), method=f"Winograd {tile}x{tile}")


@grids
@channels
@pytest.mark.parametrize(
    "window",
    [{"size": 3, "stride": 2}, {"size": 1, "stride": 2}, {"size": (5, 3)}, {"size": 3, "dilation": 2}],
    ids=str,
)
def test_direct_convolution(grid, pair, window):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.conv(net.features(pair[0]), pair[1], **window)), method="direct")


@pytest.mark.parametrize("grid", [(2, 2), (13, 7), (6, 262)], ids=str)
@pytest.mark.parametrize("outputs", [3, 32, 80])
@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 1, 1), (3, 2, 1), (6, 2, 2), (2, 2, 0), (7, 1, 3)])
def test_first_layer(grid, outputs, size, stride, pad):
    net = Net(*grid)
    x = net.conv(INPUT, outputs, size, stride, "swish", pads=[pad] * 4)
    check(net, *through_the_arena(net, x), method="first layer")


def test_scaling_the_image_leaves_its_padding_zero():
    net, mean = Net(13, 7), np.array([0.4, 0.5, 0.6]).reshape(1, 3, 1, 1)
    x = net.made(net.write.Div(net.write.Sub(INPUT, mean), 0.25), (net.values[INPUT] - torch.from_numpy(mean)) / 0.25)
    assert check(net, net.conv(x, 17, 3)) == ["convolution"]


@pytest.mark.parametrize("grid", [*GRIDS, (20, 20)], ids=str)
@pytest.mark.parametrize("count", [3, 17, 255])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_depthwise_alone_and_fused(grid, count, size, stride):
    net = Net(*grid)
    x = net.features(count)
    alone, fused = (net.depthwise(x, size, stride, "leaky") for _ in range(2))
    check(net, *through_the_arena(net, alone), net.conv(fused, 24, 1), method="depthwise and 1x1")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gain", [1, 100])
def test_each_activation_in_each_place(activation, gain):
    """A gain of 100 reaches past where the exponential overflows."""
    net = Net(13, 7)
    x = net.features(17, gain)
    made = [net.conv(x, 17, size, activation=activation) for size in (1, 3)] + [net.depthwise(x, 3, 1, activation)]
    made += [net.activate(net.add(net.conv(x, 17, size, activation="leaky"), x), activation) for size in (1, 3)]
    made.append(net.activate(net.add(net.max_pool(x, 3, 1, 1, 1), x), activation))
    # A bounded activation magnifies the rounding of a large input, so each is judged beside that input.
    check(net, *(net.add(net.max_pool(x, 1, 1), one) for one in made))


@grids
@pytest.mark.parametrize("size", [1, 3])
def test_a_residual_is_added_before_the_store(grid, size):
    net = Net(*grid)
    x = net.features(33)
    x = net.add(net.conv(net.conv(x, 17, 1, activation="leaky"), 33, size, activation="leaky"), x)
    assert check(net, net.conv(x, 7, 1)) == ["convolution"] * 4


@pytest.mark.parametrize("grid", [(4, 4), (28, 12), (52, 60)], ids=str)
def test_pooling_is_done_before_the_store(grid):
    net = Net(*grid)
    x = net.max_pool(net.conv(INPUT, 17, 3, activation="leaky"), 2, 2)
    x = net.max_pool(net.conv(x, 35, 3, activation="relu"), 2, 2)
    assert check(net, net.conv(x, 7, 1)) == ["convolution"] * 3


def test_pooling_is_not_moved_before_an_activation_that_changes_the_order():
    net = Net(12, 8)
    assert "max_pool" in check(net, net.max_pool(net.conv(net.features(17, 3), 17, 3, activation="swish"), 2, 2))


@grids
@pytest.mark.parametrize("window", [(2, 2, 0, 1), (2, 1, 0, 1), (3, 2, 1, 1), (5, 1, 2, 2), (13, 1, 6, 6)], ids=str)
def test_max_pool(grid, window):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.max_pool(net.features(17), *window)), method="max pool")


@grids
@pytest.mark.parametrize("parts", [(16, 32, 5), (3, 17, 255)], ids=str)
def test_concatenation_upsampling_and_slices(grid, parts):
    net = Net(*grid)
    whole = net.concat(*(net.upsample(net.features(count), 2) for count in parts))
    slices = [net.slice(whole, start, end) for start, end in ((0, 3), (16, 48), (7, 30))]
    check(net, *(net.conv(one, 9, 3) for one in (whole, net.concat(*slices), *slices)))


def test_a_split_and_a_concatenation_on_blocks_copy_nothing():
    net = Net(13, 7)
    x = net.features(32)
    first, second = net.slice(x, 0, 16), net.slice(x, 16, 32)
    whole = net.concat(first, second, net.add(net.conv(second, 16, 3), second))
    assert check(net, net.concat(net.conv(whole, 5, 1), net.conv(whole, 9, 1))) == ["convolution"] * 4


def test_heads_that_share_a_tensor():
    net = Net(13, 7)
    a, b = (net.conv(net.features(8), 7, 1) for _ in range(2))
    check(net, net.concat(a, b), a)


@grids
def test_channel_shuffle(grid):
    net = Net(*grid)
    assert "gather" in check(net, *through_the_arena(net, net.shuffle(net.features(18), 2)))


@pytest.mark.parametrize("gain", [1e-12, 1e7, 1e15])
def test_values_outside_the_range_of_fp16(gain):
    net = Net(13, 7)
    x = net.conv(net.features(17, gain), 17, 3, activation="leaky", gain=1)
    check(net, net.conv(net.depthwise(x, 3), 9, 1, gain=1 / gain))


def test_equal_inputs_and_weights_do_not_overflow_the_int16_sums():
    """The worst case of Cauchy-Schwarz."""
    net = Net(8, 8)
    net.image[:] = 1
    net.values[INPUT][:] = 1
    net.random = type("Ones", (), {"normal": staticmethod(lambda size, scale=1: np.ones(size))})
    check(net, net.conv(net.features(1024), 16, 3), method="Winograd")


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    random = np.random.default_rng(seed)
    net = Net(*random.integers(1, 24, 2).tolist(), seed)
    made = [net.features(16)]
    for _ in range(14):
        x, other, count = *map(str, random.choice(made[-4:], 2)), int(random.choice([8, 16, 24, 32]))
        width = net.values[x].shape[1]
        choices = [
            (net.conv, x, count, int(random.choice([1, 3])), 1, "leaky"),
            (net.depthwise, x, 3),
            (net.concat, x, other),
            (net.slice, x, int(random.choice([0, width // 2])), width),
            (net.add, x, other) if width == net.values[other].shape[1] else (net.max_pool, x, 3, 1, 1, 1),
        ]
        method, *arguments = choices[random.integers(len(choices))]
        made.append(method(*arguments))
    check(net, *made[-3:])


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda net, x: net.conv(x, 8, 3, groups=2), "Conv with groups"),
        (lambda net, x: net.depthwise(x, 7), "depthwise"),
        (lambda net, x: net.max_pool(x, 2, 1, 2, 2), "all padding"),
        (lambda net, x: net.made(net.write.Mul(x, x), net.values[x]), "Mul"),
        (lambda net, x: net.made(net.write.Erf(x), net.values[x]), "only OpenVINO"),
    ],
)
def test_a_graph_is_taken_whole_or_not_at_all(make, named):
    net = Net(4, 4)
    with pytest.raises(UnsupportedError, match=named):
        net.finish(make(net, net.features(8)))


def numbers_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict | list):
            yield from numbers_in(value)
        elif isinstance(value, int):
            yield tree, key


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_wrong_program_is_refused_or_stays_in_bounds(form):
    """The guard zones, and the sanitised build, would notice."""
    net = Net(12, 8)
    x = net.max_pool(net.conv(INPUT, 17, 3, activation="leaky"), 2, 2)
    x = net.add(net.conv(net.depthwise(net.conv(x, 17, 3), 3), 17, 1), x)
    x = net.concat(x, net.upsample(net.max_pool(net.conv(x, 6, 3, 2), 3, 1, 1, 1), 2))
    net.finish(net.add(x, x), net.shuffle(net.slice(x, 3, 21), 2))
    right, refused = json.loads(json.dumps(net.program)), 0
    for index in range(len(list(numbers_in(right["operations"])))):
        for change in (lambda n: n + 1, lambda n: n - 1, lambda n: 2 * n + 40, lambda n: -(2**31), lambda n: 2**31 - 1):
            net.program = copy.deepcopy(right)
            tree, key = list(numbers_in(net.program["operations"]))[index]
            tree[key] = change(tree[key])
            try:
                network = net.load(*form)
            except ValueError:
                refused += 1
            else:
                net.run(network)
    assert refused > 300
