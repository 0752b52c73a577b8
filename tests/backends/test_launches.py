"""The order of the cuda backend's launches, and when their buffers are freed."""

import functools

import numpy as np
import pytest
from support.small_networks import every_operation

from benchmarks import workloads
from yolort.backends.cuda_network.launches import IMAGE, TRUNK, Launches, with_padded_outputs
from yolort.backends.cuda_network.layers import own_layer
from yolort.core.heads import tensors_of
from yolort.core.network import operations as ops
from yolort.core.network.network import Network
from yolort.graph.lowering import lower


@pytest.fixture(scope="module", params=["every operation", "yolov8n-640", "yolo26n-640"])
def network(request):
    if request.param == "every operation":
        return every_operation(32, 32).network
    model = workloads.imported(request.param, request.getfixturevalue("data"), (32, 32))
    return lower(model.graph).with_branches(model.spec)


@pytest.fixture(params=[0, 132], ids=["torch", "own layers"])
def launches(request, network):
    choose = functools.partial(own_layer, batch=1, multiprocessors=request.param)
    return Launches(with_padded_outputs(network), (32, 32), choose)


def channels_of(view):
    return {(view.buffer, channel) for channel in range(view.first, view.first + view.channels)}


def test_a_launch_reads_only_what_its_own_branch_or_the_trunk_has_written(launches):
    writers = {}
    for launch in launches.in_order:
        read = set().union(*(channels_of(view) for view in launch.inputs if view.buffer != IMAGE.buffer))
        assert {writers[channel] for channel in read} <= {TRUNK, launch.branch}
        writers |= {channel: launch.branch for view, _ in launch.outputs for channel in channels_of(view)}
    assert set(writers.values()) == set(range(len(tensors_of(launches.heads)) + 1))


def test_a_buffer_is_freed_after_its_last_use_by_the_only_stream_that_uses_it(launches):
    freed = [(at, buffer) for at, launch in enumerate(launches.in_order) for buffer in launch.last_use_of]
    assert len(freed) > 10
    for at, buffer in freed:
        users = [index for index, launch in enumerate(launches.in_order) if buffer in launch.buffers]
        assert max(users) == at
        assert len({launches.in_order[index].branch for index in users}) == 1


def test_a_branch_starts_before_the_trunk_ends(data):
    model = workloads.imported("yolov8n-640", data, (32, 32))
    launches = Launches(lower(model.graph).with_branches(model.spec), (32, 32), lambda *_: None)
    branches = [launch.branch for launch in launches.in_order]
    assert branches[branches.index(1) :].count(TRUNK) == 10  # the neck's way down


def test_a_launch_that_leads_to_no_head_is_left_out():
    """On the trunk, it could write into memory that a branch still uses."""
    convolution = ops.Convolution((0,), np.ones((8, 3, 1, 1), np.float32), np.ones(8, np.float32), ops.Window())
    operations = {1: convolution, 2: ops.Concat((0, 1)), 3: ops.Select((2,), (4, 5)), 4: ops.Concat((1, 3))}
    launches = Launches(Network(operations, [4]), (32, 32), lambda *_: None)
    assert {launch.branch for launch in launches.in_order} == {1}
