import json

import numpy as np
import pytest
from PIL import Image

from yolort.data.anchors import fit_anchors, mean_iou


def test_finds_planted_sizes():
    planted = np.array([(10, 12), (60, 20), (25, 90), (200, 180)])
    sizes = np.repeat(planted, 50, axis=0) * np.random.default_rng(0).uniform(0.95, 1.05, (200, 2))
    np.testing.assert_allclose(fit_anchors(sizes, 4), planted, rtol=0.02)
    assert (fit_anchors(sizes, 7, seed=3) == fit_anchors(sizes, 7, seed=3)).all()


def test_fewer_sizes_than_anchors():
    assert fit_anchors(np.full((5, 2), 8.0), 3).tolist() == [[8, 8]] * 3


def test_mean_iou():
    assert mean_iou(np.array([(2.0, 2.0), (4.0, 1.0)]), np.array([(2.0, 2.0)])) == pytest.approx((1 + 1 / 3) / 2)


def test_needs_no_images_and_plots(cli, tmp_path):
    (tmp_path / "boxes.txt").write_text("0 gone.jpg 200 100 0 0 0 100 50 1 0 0 20 20\n")
    common = "anchors", tmp_path / "boxes.txt", "-k", 2, "--size", 400, "--json", "-"
    assert json.loads(cli(*common).out)["anchors"] == [[40, 80], [200, 200]]
    assert json.loads(cli(*common, "--resize", "letterbox", "--plot", tmp_path / "k.png").out)["anchors"] == [
        [40, 40],
        [200, 100],
    ]
    assert Image.open(tmp_path / "k.png").width > 400


@pytest.mark.slow
@pytest.mark.parametrize(("k", "paper"), [(5, 0.610), (9, 0.672)])
def test_reaches_the_papers_figures(cli, data, k, paper):
    result = json.loads(cli("anchors", data / "voc-boxes/voc2007_trainval.txt", "-k", k, "--json", "-").out)
    assert len(result["anchors"]) == k
    assert paper <= result["mean_iou"] < paper + 0.03
