"""`yolort anchors`."""

from pathlib import Path
from typing import Annotated

import typer

from yolort import _C
from yolort.cli.common import JsonOption, check_json_file, report

PLOTTED = 12


def command(
    data: Annotated[Path, typer.Argument(help="A dataset's folder or file.", show_default=False)],
    k: Annotated[int, typer.Option("-k", min=1, max=_C.MAX_HEADS * _C.MAX_ANCHORS, help="How many.")] = 9,
    size: Annotated[str, typer.Option(help="The network's input: 416, or width x height.")] = "416",
    resize: Annotated[str, typer.Option(help="letterbox or stretch, as the model does.")] = "stretch",
    split: Annotated[str | None, typer.Option(help="Whose boxes to use.", show_default="train")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same anchors.")] = 0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw mean IoU against k.")] = None,
    json_file: JsonOption = None,
) -> None:
    """Fit anchors to a dataset's boxes by k-means on 1 - IoU, in pixels of the network's input."""
    from yolort.common.errors import YolortError
    from yolort.core.preprocessing import parse_resize
    from yolort.core.spec import parse_size
    from yolort.data.anchors import box_sizes, fit_anchors, mean_iou
    from yolort.data.dataset import open_dataset
    from yolort.data.report import log_dataset, log_split
    from yolort.drawing.charts import Chart, check_chart_path, save_charts

    check_json_file(json_file, data)
    check_chart_path(plot)
    input_size = parse_size(size)
    dataset = open_dataset(data)
    log_dataset(dataset, "see --json.")
    part = dataset.read(split or dataset.training_split, need_images=False)
    log_split(part, "see --json.")
    sizes = box_sizes(part.samples, input_size, parse_resize(resize))
    if len(sizes) < k:
        raise YolortError(f"{data}: has {len(sizes)} boxes, too few for {k} anchors. Lower -k.")
    anchors = fit_anchors(sizes, k, seed)
    if plot:
        counts = range(1, max(k, PLOTTED) + 1)
        overlaps = [mean_iou(sizes, anchors if n == k else fit_anchors(sizes, n, seed, restarts=1)) for n in counts]
        save_charts(plot, Chart("anchors (k)", "mean IoU", [("k-means on 1 - IoU", counts, overlaps)]))
    result = {"anchors": anchors.round(3).tolist(), "mean_iou": mean_iou(sizes, anchors), "size": input_size}
    result |= {"images": len(part.samples), "boxes": len(sizes), "splits": list(dataset.readers)}
    result["notes"] = [note._asdict() for note in part.notes + dataset.notes]
    text = "anchors = " + ",  ".join(f"{w:.1f},{h:.1f}" for w, h in anchors)
    text += "\nmean IoU {:.3f}, in pixels at {}x{}. For a [region] head, divide by 32.".format(
        result["mean_iou"], *input_size
    )
    report(json_file, result, text)
