"""A build's record, in words."""

from typing import Any


def describe_int8(record: dict[str, Any]) -> str:
    scores = "AP50 {int8:.1f} against {float:.1f}".format(**record)
    if "int8_ap" in record:
        scores = "AP {int8_ap:.1f} against {float_ap:.1f} and ".format(**record) + scores
    if unseen := record.get("unseen_images"):
        images = f"{unseen} images that chose neither the ranges nor the layers"
    else:
        images = f"the {record['held_back_images']} images that also chose the layers"
    notes = [] if record["metric"].startswith("AP") else ["with the float model's detections as the labels"]
    notes += ["simulated, since the engine could not run where it was built"] if record["simulated"] else []
    layers = "{float_layers} of {layers} layers stay in float".format(**record)
    return f"{', '.join([f'{scores} in float, on {images}', *notes])}; {layers}"


def describe_verification(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Rows for a table."""
    rows = [("verified", "when built, in {precision}, on {pictures} pictures".format(**report))]
    rows.append(("  best boxes", "{agreeing} of {boxes} agree, with a mean IoU of {mean_iou:.4f}".format(**report)))
    for part, figures in report.get("outputs", {}).items():
        text = "error {error:.2g}, where rounding alone gives {rounding:.2g}; bias {bias:+.1g}".format(**figures)
        rows.append((f"  {part}", text))
    return rows
