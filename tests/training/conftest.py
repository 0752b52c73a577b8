import pytest
import torch

from yolort.demo.scenes import write_dataset


def small_cfg(head):
    """A detector of stride 16 that learns the generated shapes in seconds. Training has to mend its `filters`."""
    layer = "[convolutional]\nbatch_normalize=1\nfilters={}\nsize=3\nstride={}\npad=1\nactivation=leaky\n"
    layers = "".join(layer.format(*pair) for pair in [(8, 2), (16, 2), (24, 2), (32, 2), (32, 1), (32, 1)])
    last = "[convolutional]\nfilters=255\nsize=1\nactivation=linear\n"
    return f"[net]\nwidth=128\nheight=96\nchannels=3\n{layers}{last}[{head}]\nclasses=80\nnum=2\nanchors=1,1,3,3\n"


@pytest.fixture(scope="session")
def cfgs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cfgs")
    (folder / "yolo.cfg").write_text(small_cfg("yolo"))
    (folder / "region.cfg").write_text(small_cfg("region") + "softmax=1\n")
    return {kind: folder / f"{kind}.cfg" for kind in ("yolo", "region")}


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("shapes"), {"train": 48, "val": 12})


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """These networks are too small to gain from more, and on a busy machine threads spend their time waiting."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Training writes under runs/ in the working folder."""
    monkeypatch.chdir(tmp_path)
