"""Each CPU kernel against torch in float64, on each instruction set, between guard zones."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.kernel_checks import ERRORS, FORMS, check, through_the_arena
from support.small_networks import ACTIVATIONS, INPUT, Net, every_operation, relative_error

from yolort.backends.cpu_kernels.network import UNSOUND
from yolort.core.network.operations import Upsample
from yolort.core.network.storage import network_from_json, network_to_json
from yolort.graph.lowering import UnsupportedError

GRIDS = [(1, 1), (13, 7), (2, 31)]
CHANNELS = [(3, 17), (17, 255), (255, 3), (48, 80), (99, 111)]
grids, channels = pytest.mark.parametrize("grid", GRIDS, ids=str), pytest.mark.parametrize("pair", CHANNELS, ids=str)
pytestmark = pytest.mark.skipif(not FORMS, reason="this processor has no AVX2")


@grids
@channels
@pytest.mark.parametrize(("size", "method"), [(1, "1x1"), (3, "Winograd|narrow")])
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


@pytest.mark.parametrize(("grid", "pair"), [((24, 40), (64, 64)), ((37, 45), (130, 70)), ((8, 253), (65, 99))], ids=str)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 1, 1], [2, 2, 0, 0]], ids=str)
def test_winograd_of_stride_2(grid, pair, pads):
    net = Net(*grid)
    x = net.conv(net.features(pair[0]), pair[1], 3, 2, "swish", pads=pads)
    check(net, *through_the_arena(net, x), method="Winograd 4x4")


@pytest.mark.parametrize(("side", "method"), [(40, "direct"), (64, "Winograd 4x4")])
def test_many_strided_weights_are_transformed_only_for_a_large_grid(side, method):
    net = Net(side, side)
    net.finish(net.conv(net.features(130), 260, 3, 2))
    assert method in net.pack(*FORMS[0]).kernels.methods


@grids
@channels
@pytest.mark.parametrize(
    "window",
    [{"size": 3, "stride": 2}, {"size": 1, "stride": 2}, {"size": (5, 3)}, {"size": 3, "dilation": 2}],
    ids=str,
)
def test_direct_convolution(grid, pair, window):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.conv(net.features(pair[0]), pair[1], **window)), method="direct|narrow")


@pytest.mark.parametrize("grid", [*GRIDS, (5, 131)], ids=str)
@pytest.mark.parametrize("pair", [(3, 16), (8, 32), (16, 8), (17, 5), (32, 16)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_convolution_of_few_channels(grid, pair, stride):
    net = Net(*grid)
    x = net.slice(net.features(48), 16, 16 + pair[0])
    methods = check(net, *through_the_arena(net, net.conv(x, pair[1], 3, stride, "swish")))
    assert "narrow" in methods or FORMS[-1][0] not in ("avx512_bf16", "amd_bf16")


@grids
def test_a_1x1_convolution_multiplies_before_it_upsamples(grid):
    net = Net(*grid)
    fine = net.conv(net.upsample(net.features(5), 2), 24, 3)
    x = net.conv(net.concat(net.upsample(net.features(35), 2), fine), 17, 1, activation="swish")
    check(net, *through_the_arena(net, x))
    upsampled = [step.output.channels for step in net.pack(*FORMS[0]).steps if isinstance(step.operation, Upsample)]
    assert upsampled == [5, 17]


@pytest.mark.parametrize("grid", [(2, 2), (75, 7), (6, 262)], ids=str)
@pytest.mark.parametrize("outputs", [3, 32, 80])
@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 1, 1), (3, 2, 1), (6, 2, 2), (2, 2, 0), (7, 1, 3)])
def test_first_layer(grid, outputs, size, stride, pad):
    net = Net(*grid)
    x = net.conv(INPUT, outputs, size, stride, "swish", pads=[pad] * 4)
    check(net, *through_the_arena(net, x), method="first layer")


def test_scaling_the_image_leaves_its_padding_zero():
    net, mean = Net(13, 7), np.array([0.4, 0.5, 0.6]).reshape(1, 3, 1, 1)
    x = net.made(net.write.Div(net.write.Sub(INPUT, mean), 0.25), (net.values[INPUT] - torch.from_numpy(mean)) / 0.25)
    assert len(check(net, net.conv(x, 17, 3))) == 1


@pytest.mark.parametrize("grid", [*GRIDS, (20, 20)], ids=str)
@pytest.mark.parametrize("count", [3, 17, 255])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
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
    assert len(check(net, net.conv(x, 7, 1))) == 4


@pytest.mark.parametrize("count", [17, 130])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("activation", ["relu", "swish", "mish"])
def test_a_residual_is_added_before_the_activation(count, size, activation):
    net = Net(13, 7)
    x = net.features(count)
    x = net.activate(net.add(net.conv(x, count, size), x), activation)
    assert len(check(net, net.conv(x, 7, 1))) == 3


@pytest.mark.parametrize("grid", [(4, 4), (28, 12), (52, 60)], ids=str)
def test_pooling_is_done_before_the_store(grid):
    net = Net(*grid)
    x = net.max_pool(net.conv(INPUT, 17, 3, activation="leaky"), 2, 2)
    x = net.max_pool(net.conv(x, 35, 3, activation="relu"), 2, 2)
    assert len(check(net, net.conv(x, 7, 1))) == 3


def test_pooling_is_not_moved_before_an_activation_that_changes_the_order():
    net = Net(12, 8)
    assert "max pool" in check(net, net.max_pool(net.conv(net.features(17, 3), 17, 3, activation="swish"), 2, 2))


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
    assert len(check(net, net.conv(whole, 5, 1), net.conv(whole, 9, 1))) == 4


def test_heads_that_share_a_tensor():
    net = Net(13, 7)
    a, b = (net.conv(net.features(8), 7, 1) for _ in range(2))
    check(net, net.concat(a, b), a)


@grids
def test_channel_shuffle(grid):
    net = Net(*grid)
    assert "select" in check(net, *through_the_arena(net, net.shuffle(net.max_pool(net.features(18), 1, 1), 2)))


@grids
@pytest.mark.parametrize("layout", [(6, 9, 3), (64, 128, 2), (24, 48, 24), (40, 40, 10)], ids=str)
@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 1), (3, 2), (9, 1)])
def test_grouped_convolution(grid, layout, size, stride):
    inputs, outputs, groups = layout
    net = Net(*grid)
    check(net, *through_the_arena(net, net.conv(net.features(inputs), outputs, size, stride, "swish", groups)))


@pytest.mark.parametrize("grid", [(5, 5), (13, 7), (5, 31)], ids=str)
@pytest.mark.parametrize("window", [(2, 2, 0), (2, 1, 0), (3, 2, 1), (5, 1, 2)], ids=str)
@pytest.mark.parametrize("counts_padding", [False, True])
def test_average_pool(grid, window, counts_padding):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.average_pool(net.features(17), *window, counts_padding)), method="average")


@pytest.mark.parametrize("grid", [*GRIDS, (80, 80)], ids=str)
@pytest.mark.parametrize("average", [False, True])
def test_global_pool(grid, average):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.global_pool(net.features(35), average)))


@grids
@pytest.mark.parametrize("count", [3, 35])
def test_a_gate_of_each_channel_each_pixel_or_both(grid, count):
    net = Net(*grid)
    x = net.features(count)
    sources = (net.global_pool(x, True), count), (x, 1), (x, count)
    gates = [net.conv(source, width, 1, activation="logistic") for source, width in sources]
    check(net, *(net.conv(net.multiply(gate, x), 5, 1) for gate in gates), net.multiply(x, x))


@grids
@channels
def test_transposed_convolution(grid, pair):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.activate(net.transposed(net.features(pair[0]), pair[1]), "swish")))


@pytest.mark.parametrize("count", [3, 16, 35])
def test_space_to_depth(count):
    net = Net(6, 10)
    check(net, *through_the_arena(net, net.space_to_depth(net.features(count))))


@pytest.mark.parametrize(("grid", "areas"), [((1, 1), 1), ((13, 7), 1), ((12, 20), 1), ((6, 10), 4), ((24, 40), 4)])
@pytest.mark.parametrize("layout", [(2, 32, 64), (4, 32, 32), (1, 5, 3), (3, 36, 72), (1, 3, 140)], ids=str)
def test_attention(grid, areas, layout):
    net = Net(*grid)
    check(net, *through_the_arena(net, net.attention(net.features(17, 0.5), *layout, areas)), method="attention")


def test_attention_with_logits_past_where_the_exponential_overflows():
    net = Net(13, 7)
    net.finish(net.attention(net.features(17), 2, 16, 16, gain=12))
    for instructions, precision in FORMS:
        (found,) = net.run(net.pack(instructions, precision))
        assert np.isfinite(found).all()
        assert precision != "fp32" or relative_error(found, net.wanted[0]) < 1e-3


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_weights_that_are_packed_once_serve_every_smaller_size(form):
    packed = every_operation(48, 64).pack(*form, (4, 4))
    for grid in (48, 64), (4, 4), (48, 12), (20, 64), (44, 60):
        net = every_operation(*grid)
        for found, wanted in zip(net.run(packed, 2), net.wanted, strict=True):
            assert relative_error(found, wanted) <= 2 * ERRORS[form[1]], grid


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize(("passing", "is_sparse"), [(0, True), (1, True), (9, True), (120, True), (700, False)])
def test_a_branch_is_computed_where_a_score_passes(form, passing, is_sparse):
    net = Net(30, 37)
    x = net.conv(net.features(24), 40, 3, activation="swish")
    box = net.conv(net.conv(net.conv(x, 35, 3, activation="swish"), 33, 3, activation="mish", dilation=2), 64, 3)
    net.finish(box, net.conv(net.conv(x, 16, 3), 3, 1))
    net.network = replace(net.network, heads=[dict(zip(("box", "classes"), net.network.heads, strict=True))])
    packed = net.pack(*form)
    best = net.run(packed)[1].max(-1)
    threshold = np.append(np.inf, np.sort(best, None)[::-1])[passing]
    found = net.run(packed, 1, threshold)[0]
    written = ~np.isnan(found).any(-1)
    assert np.array_equal(written, best >= threshold) if is_sparse else written.all()
    assert relative_error(np.where(written[..., None], found, net.wanted[0]), net.wanted[0]) <= ERRORS[form[1]]
    assert np.array_equal(net.run(packed, 3, threshold)[0], found, equal_nan=True)


@pytest.mark.parametrize("gain", [1e-12, 1e7, 1e15])
def test_values_outside_the_range_of_fp16(gain):
    net = Net(13, 7)
    x = net.conv(net.features(17, gain), 17, 3, activation="leaky", gain=1)
    check(net, net.conv(net.depthwise(x, 3), 9, 1, gain=1 / gain))


@pytest.mark.parametrize(("outputs", "size"), [(16, 3), (64, 3), (64, 1)])
def test_equal_inputs_and_weights_do_not_overflow_the_int16_sums(outputs, size):
    """The worst case of Cauchy-Schwarz."""
    net = Net(8, 8)
    net.image[:] = 1
    net.values[INPUT][:] = 1
    net.random = type("Ones", (), {"normal": staticmethod(lambda size, scale=1: np.ones(size))})
    check(net, net.conv(net.features(1024), outputs, size), method="Winograd" if size == 3 else "1x1")


@pytest.mark.parametrize("size", [1, 3])
def test_a_lone_input_and_a_lone_weight_do_not_overflow_their_int16_sum(size):
    """Paired products add an input to the weight of the channel two places on."""

    def lone(size, scale=1):
        weights = np.zeros(size)
        if weights.ndim == 4 and size[1] == 3:
            weights[0] = 1
        elif weights.ndim == 4:
            weights[:, [0, 2]] = np.reshape([1, 10], (2, 1, 1))
        return weights

    net = Net(8, 8)
    net.random = type("Lone", (), {"normal": staticmethod(lone)})
    check(net, net.conv(net.features(96), 64, size))


@pytest.mark.parametrize("window", [(1, 1), (3, 2), (3, 3), (5, 2), (2, 3), ((1, 3), 2)], ids=str)
@pytest.mark.parametrize("grid", [(3, 4), (37, 45)], ids=str)
def test_a_deep_convolution_is_summed_in_parts(grid, window):
    net = Net(*grid)
    inputs = 1111 if window[0] == 1 else 130
    check(net, *through_the_arena(net, net.conv(net.features(inputs), 70, *window, "swish")))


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
        (lambda net, x: net.max_pool(x, 2, 1, 2, 2), "all padding"),
        (lambda net, x: net.made(net.write.MatMul(x, x), net.values[x]), "MatMul outside attention"),
        (lambda net, x: net.made(net.write.Transpose(x, perm=[0, 1, 3, 2]), net.values[x]), "Transpose that moves"),
        (lambda net, x: net.made(net.write.Erf(x), net.values[x]), "Erf"),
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


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_wrong_network_is_refused_or_stays_in_bounds(form):
    """The guard zones, and the sanitised build, would notice."""
    net = every_operation(12, 8)
    description, arrays = network_to_json(net.network)
    text = json.dumps(description)
    refused = 0
    for index in range(len(list(numbers_in(json.loads(text))))):
        for change in (lambda n: n + 1, lambda n: n - 1, lambda n: 2 * n + 40, lambda n: -(2**31), lambda n: 2**31 - 1):
            description = json.loads(text)
            tree, key = list(numbers_in(description))[index]
            tree[key] = change(tree[key])
            try:
                net.network = network_from_json(description, b"".join(arrays))
                packed = net.pack(*form)
                packed.plan(net.size)
            except UNSOUND:
                refused += 1
            else:
                net.run(packed)
    assert refused > 300
