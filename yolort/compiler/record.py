"""A build's record, in words."""

from typing import Any

from yolort.core.plan import PlanInfo


def _against_float(figures: dict[str, float]) -> str:
    ap = "AP {int8_ap:.1f} against {float_ap:.1f} and ".format(**figures) if "int8_ap" in figures else ""
    return ap + "AP50 {int8:.1f} against {float:.1f}".format(**figures)


def describe_input(info: PlanInfo) -> str:
    size = "{}x{}".format(*info.spec.size)
    if info.stride:
        return f"up to {size}, letterbox, with each frame padded only to a multiple of {info.stride}"
    return f"{size} for every frame, {info.spec.resize}"


def describe_int8(record: dict[str, Any]) -> str:
    parts = [f"{_against_float(record)} in float, on {record['held_back_images']} held-back images"]
    if unseen := record.get("unseen"):
        parts.append(f"{_against_float(unseen)} on the {record['unseen_images']} that chose neither ranges nor layers")
    else:
        parts.append("the same images chose the layers")
    if not record["metric"].startswith("AP"):
        parts.append("the float model's detections stand as the labels")
    if record["simulated"]:
        parts.append("simulated, since the engine could not run where it was built")
    return "; ".join([*parts, "{float_layers} of {layers} layers stay in float".format(**record)])


def describe_verification(report: dict[str, Any]) -> list[tuple[str, str]]:
    """Rows for a table."""
    rows = [("verified", "when built, in {precision}, on {pictures} images".format(**report))]
    rows.append(("  best boxes", "{agreeing} of {boxes} agree, with a mean IoU of {mean_iou:.4f}".format(**report)))
    for part, figures in report.get("outputs", {}).items():
        text = "error {error:.2g}, where rounding alone gives {rounding:.2g}; bias {bias:+.1g}".format(**figures)
        rows.append((f"  {part}", text))
    return rows + [(f"  {key}", text) for key in ("compared", "assumed") for text in report.get(key, ())]
