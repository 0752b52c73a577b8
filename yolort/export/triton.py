"""A model folder for Triton Inference Server, from a TensorRT plan."""

import shutil
from pathlib import Path

from yolort.backends.tensorrt import plugin_library
from yolort.backends.tensorrt.libraries import FULL
from yolort.common.errors import YolortError
from yolort.common.files import atomic_together, write_text, writing
from yolort.core.plan import PlanInfo, read_plan, record_path
from yolort.core.postprocess import control_widths, mask_layout, result_layout
from yolort.export.darknet_files import one_a_line

_TYPES = {"float32": "FP32", "int32": "INT32"}


def _tensor(role: str, name: str, kind: str, *dims: int) -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: {list(dims)} }}'


def triton_config(info: PlanInfo) -> str:
    """It holds none of the user's text: Triton takes the model's name from its folder."""
    spec = info.spec
    floats = "FP16" if info.is_half else "FP32"
    lines = ['platform: "tensorrt_plan"', f"max_batch_size: {info.batch}"]
    lines.append(_tensor("input", "images", floats, 3, spec.size[1], spec.size[0]))
    if info.plugins:
        lines += [_tensor("input", name, "FP32", width) for name, width in control_widths(spec).items()]
        results = result_layout(info.max_det, spec.extra, info.nms_indices)
        results |= mask_layout(info.max_det) if spec.has_masks else {}
        lines += [_tensor("output", name, _TYPES[dtype], *shape) for name, (dtype, shape) in results.items()]
    floats = "FP16" if info.has_half_heads else "FP32"
    # Triton refuses an engine with an output that is not listed. It sends a client only those that it asks for.
    lines += [_tensor("output", f"head{i}", floats, *shape) for i, shape in enumerate(info.head_shapes)]
    # Of the profiles that it is told of, Triton takes the one that is tuned for the nearest batch size.
    # It refuses a model that names a profile which the engine lacks.
    profiles = ' profile: ["0", "1"]' if info.batch_1_profile else ""
    lines += [
        "dynamic_batching { max_queue_delay_microseconds: 500 }",
        f"instance_group {{ kind: KIND_GPU{profiles} }}",
    ]
    return "\n".join(lines) + "\n"


def triton_paths(folder: Path) -> list[Path]:
    """The plan, its record, the plugin library, the labels and the configuration."""
    plan = folder / "1" / "model.plan"
    return [
        plan,
        record_path(plan),
        *(folder / name for name in (plugin_library.LIBRARY.name, "labels.txt", "config.pbtxt")),
    ]


def export_triton(plan_path: Path, folder: Path) -> list[Path]:
    plan = read_plan(plan_path)
    info = plan.info
    if info.built_for.get("runtime") != FULL:
        raise YolortError(
            f"{plan_path}: Triton loads engines of full TensorRT only, and this plan is for "
            f"{info.built_for.get('runtime')}. Build with --backend tensorrt, in Triton's own TensorRT version."
        )
    if info.plugins and (reason := plugin_library.why_no_plugins(info.built_for["version"])):
        raise YolortError(f"{plan_path}: needs the plugin library, but {reason}.")
    engine, record, library, labels, config = triton_paths(folder)
    copies = {engine: plan_path}
    if record_path(plan_path).is_file():
        copies[record] = record_path(plan_path)
    if info.plugins:
        copies[library] = plugin_library.LIBRARY
    with atomic_together(*copies, labels, config) as (*copy_scratches, labels_scratch, config_scratch):
        for source, scratch in zip(copies.values(), copy_scratches, strict=True):
            shutil.copy(source, scratch)
        write_text(labels_scratch, one_a_line(info.spec.names))
        write_text(config_scratch, triton_config(info))
    if record not in copies:
        with writing(record):
            record.unlink(missing_ok=True)  # it described the plan that has been replaced
    return [*copies, labels, config]
