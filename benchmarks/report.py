"""A run's results as JSON, Markdown and a chart."""

import datetime
import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from yolort import __version__
from yolort.common.files import atomic, write_json, write_text
from yolort.core.devices import choose_device
from yolort.core.plan import PRECISIONS
from yolort.core.threads import allowed_cores

_PACKAGES = (
    "torch torchvision openvino onnxruntime ncnn MNN ultralytics opencv-python-headless tensorrt tensorrt-rtx".split()
)
_FLAGS = "avx2", "avx512f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_tile", "asimddp", "bf16"


def machine() -> dict[str, str]:
    info = dict(re.findall(r"(?m)^([^\t\n]+)\t*: (.*)$", Path("/proc/cpuinfo").read_text()))
    flags = [flag for flag in _FLAGS if flag in info.get("flags", info.get("Features", "")).split()]
    git = subprocess.run(
        "git describe --always --dirty", shell=True, cwd=Path(__file__).parent, capture_output=True, text=True
    )
    installed = [one for name in _PACKAGES for one in importlib.metadata.distributions(name=name)]
    return {
        "date": datetime.date.today().isoformat(),
        "yolort": f"{__version__}, commit {git.stdout.strip() or 'not known'}",
        "processor": f"{info.get('model name', platform.machine())}, {len(allowed_cores())} cores ({', '.join(flags)})",
        "GPU": str(choose_device().gpu or "none"),
        "versions": ", ".join([f"Python {platform.python_version()}", *(f"{p.name} {p.version}" for p in installed)]),
    }


def _rounded(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}"


def _precision(row: dict[str, Any]) -> str | None:
    return next((part for part in row["contender"].split(", ") if part in PRECISIONS), None)


def _table(rows: list[dict[str, Any]]) -> list[str]:
    """Ratios are to the first row, and where yolort has several, to its first row of the same precision."""
    ours = {_precision(row): row.get("p50") for row in reversed(rows) if row["contender"].startswith("yolort")}
    ours.pop(None, None)
    by_precision = 1 < len(ours) < len(rows)
    lines = [["contender", "p50 ms", "p90", "p99", "runs", "time over the first row", "at equal precision"]]
    for row in rows:
        if "p50" not in row:
            outcome = f"FAILED: {row['failed']}" if "failed" in row else f"not run: {row['not_run']}"
            lines.append([row["contender"], outcome.replace("|", "/"), *[""] * 5])
            continue
        bases = rows[0].get("p50"), ours.get(_precision(row))
        times = [_rounded(row[key]) for key in ("p50", "p90", "p99")]
        ratios = [f"{row['p50'] / base:.2f}x" if base else "" for base in bases]
        lines.append([row["contender"], *times, str(row["runs"]), *ratios])
    return _drawn([line if by_precision else line[:-1] for line in lines])


def _drawn(lines: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(line)} |" for line in (lines[0], ["---", *["---:"] * (len(lines[0]) - 1)], *lines[1:])]


def markdown(report: dict[str, Any]) -> str:
    lines = [f"# Benchmarks on the {'CPU' if report['device'] == 'cpu' else 'GPU'}", ""]
    lines += [f"Made by `{report['command']}`. docs/benchmarks.md gives the method.", ""]
    lines += [f"- {name}: {value}" for name, value in report["machine"].items()]
    for title, cases in report["sections"].items():
        lines += ["", f"## {title}"]
        for case in cases:
            lines += ["", f"### {case['title']}", *(["", *_table(case["rows"])] if case["rows"] else [])]
            lines += ["", *_drawn(case["table"])] if case["table"] else []
            lines += ["", *(f"- {name}: {value}" for name, value in case["facts"].items())] if case["facts"] else []
    return "\n".join(lines) + "\n"


def _chart(cases: list[dict[str, Any]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(2, len(cases))
    figure = Figure((6.4 * columns, 0.4 + 2.1 * -(-len(cases) // columns)), layout="constrained")
    figure.suptitle(title)
    for index, case in enumerate(cases):
        rows = sorted((row for row in case["rows"] if "p50" in row), key=lambda row: -row["p50"])
        axes = figure.add_subplot(-(-len(cases) // columns), columns, index + 1, title=case["title"])
        names, rates = [row["contender"] for row in rows], [1e3 / row["p50"] for row in rows]
        bars = axes.barh(names, rates, color=["#1b7f5c" if name.startswith("yolort") else "0.7" for name in names])
        axes.bar_label(bars, [_rounded(rate) for rate in rates], padding=3, fontsize="small")
        axes.set(xlim=(0, 1.2 * max(rates)), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=80)


def write_report(report: dict[str, Any], folder: Path, charted: str) -> None:
    """cpu.json, cpu.md and cpu.png, or the same for cuda. `charted` is the section to draw."""
    stem = folder / report["device"]
    write_json(stem.with_suffix(".json"), report)
    write_text(stem.with_suffix(".md"), markdown(report))
    if cases := [case for case in report["sections"].get(charted, []) if any("p50" in row for row in case["rows"])]:
        where = report["machine"]["processor" if report["device"] == "cpu" else "GPU"].partition(" (")[0]
        _chart(cases, f"{charted} on {where}: frames a second", stem.with_suffix(".png"))
