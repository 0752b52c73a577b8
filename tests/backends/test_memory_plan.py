"""The size of the CPU kernels' arena."""

import pytest
from support.small_networks import Net

from yolort import _C

pytestmark = pytest.mark.skipif(not _C.instruction_sets(), reason="this processor has no AVX2")


@pytest.mark.parametrize("side", [64, 8192])
def test_a_chain_of_layers_needs_room_for_two_tensors(side):
    net = Net(64, 64)
    x = net.features(16)
    for stride in 1, 1, 2, 1, 2:
        x = net.conv(x, 16, 3, stride, "leaky")
    plan, _ = net.finish(x).pack("avx2", "fp32").plan((side, side))
    assert plan.arena_bytes == 2 * side * side * 16 * 4
