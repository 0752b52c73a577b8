"""`yolort info`."""

import contextlib
import textwrap

from yolort.cli.common import JsonOption, PlanOrModelArgument, check_json_file, report, table
from yolort.common.errors import YolortError


def command(plan: PlanOrModelArgument, json_file: JsonOption = None) -> None:
    """Say what a plan holds, what it was built for, and whether it runs here."""
    from yolort.backends.table import executor_of, why_it_cannot_run
    from yolort.compiler.cache import plan_for
    from yolort.compiler.record import describe_input, describe_int8, describe_verification
    from yolort.core.plan import read_plan, read_record

    check_json_file(json_file, plan, f"{plan}.json")
    plan = plan_for(plan)
    loaded = read_plan(plan)
    info, spec = loaded.info, loaded.info.spec
    record, verified = {}, "not known: the plan's record is not beside it"
    with contextlib.suppress(YolortError):
        record = {key: value for key, value in read_record(plan).items() if key in ("verification", "int8")}
        verified = "no: run `yolort verify` where it will be used"
    checks = describe_verification(record["verification"]) if record.get("verification") else [("verified", verified)]
    checks += [("int8", describe_int8(record["int8"]))] if "int8" in record else []
    obstacle = why_it_cannot_run(loaded)
    heads = zip(spec.heads, info.head_shapes, strict=False)
    rows = [
        ("backend", info.backend + (", with decode and NMS in the engine" if info.plugins else "")),
        ("network runs on", executor := executor_of(loaded)),
        ("precision", info.precision),
        ("built for", " ".join(value for key, value in info.built_for.items() if key != "capability")),
        ("built", info.built),
        ("input", f"{describe_input(info)}, batch {info.batch}"),
        ("heads", ", ".join(f"{head.kind} {columns}x{rows}x{len(head.anchors)}" for head, (_, rows, columns) in heads)),
        ("gives", f"boxes and {spec.extra.title}" if spec.extra else "boxes"),
        ("NMS", "probiou" if spec.is_rotated else f"DIoU, beta {spec.diou_beta}" if spec.diou_beta else "IoU"),
        (
            "classes",
            f"{spec.classes}{' in a tree' if spec.tree else ''}: {textwrap.shorten(', '.join(spec.names), 1000)}",
        ),
        *checks,
        ("runs here", f"no: {obstacle}" if obstacle else "yes"),
        ("rebuild", info.command),
    ]
    report(json_file, info.to_json() | record | {"executor": executor, "cannot_run_here": obstacle}, table(rows))
