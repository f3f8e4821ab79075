"""Writes the results as Markdown, JSON and a chart."""

import dataclasses
import json
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lab.client import Json
from lab.process import output_of

from . import chart, programs
from .bench import Options
from .results import Figure, Result, Turn, median
from .throughput import WORK

COLUMNS = {
    "cpu_us": "CPU per request, µs",
    "per_second": "Requests a second",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "peak_mib": "Peak memory, MiB",
}


def write(results: Mapping[str, Result], options: Options) -> str:
    """Writes the three files, and returns the Markdown."""
    setup = describe_setup(options)
    scenarios = {name: as_json(result) for name, result in results.items()}
    markdown = "\n\n".join([targets(results.values()), *details(results.values()), footer(setup)]) + "\n"
    loads = [result for name, result in results.items() if name in WORK and result.turns]
    (options.output / "results.json").write_text(json.dumps({"setup": setup, "scenarios": scenarios}, indent=2) + "\n")
    (options.output / "results.md").write_text(markdown, encoding="utf-8")
    (options.output / "chart.svg").write_text(chart.draw(loads), encoding="utf-8")
    return markdown


def describe_setup(options: Options) -> Json:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "rounds": options.rounds,
        "seconds_a_turn": options.duration,
        "versions": {"ace-proxy": output_of([options.binary, "--version"]).strip(), **programs.versions()},
    }


def as_json(result: Result) -> Json:
    figures = [{**dataclasses.asdict(figure), "verdict": figure.verdict or None} for figure in result.figures]
    return {**dataclasses.asdict(result), "figures": figures, "error": result.error or None}


def targets(results: Iterable[Result]) -> str:
    rows = []
    for result in results:
        if result.error:
            rows.append([result.title, "", "", "**not measured**", result.error])
        for figure in result.figures:
            verdict = "**missed**" if figure.verdict == "missed" else figure.verdict
            rows.append([figure.what, f"{number(figure.value)} {figure.unit}", target(figure), verdict, figure.detail])
    return table(["Work", "Measured", "Target", "Verdict", "Detail"], rows)


def target(figure: Figure) -> str:
    if figure.target is None:
        return ""
    bound = "at most" if figure.is_ratio else "under"
    return f"{bound} {figure.target:,g} {figure.unit}"


def details(results: Iterable[Result]) -> list[str]:
    """A table of medians for each scenario that ran in turns."""
    tables = []
    for result in results:
        if result.turns:
            rows = [[name, *medians(turns)] for name, turns in result.turns.items()]
            tables.append(table([result.title, *COLUMNS.values()], rows))
    return tables


def medians(turns: Sequence[Turn]) -> list[str]:
    cells = []
    for measure in COLUMNS:
        measured = getattr(turns[0], measure) is not None
        cells.append(number(median(turns, measure)) if measured else "")
    return cells


def footer(setup: Json) -> str:
    versions = [text if name in text.lower() else f"{name} {text}" for name, text in setup["versions"].items()]
    return (
        f"Medians of {setup['rounds']} rounds of about {setup['seconds_a_turn']:g} s, on {setup['cores']} cores of "
        f"{setup['cpu']} with Linux {setup['kernel']}.\n{'; '.join(versions)}."
    )


def number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    if value >= 10:
        return f"{value:,.1f}"
    return f"{value:,.2f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(as_cell, row)) for row in (header, *rows)]
    widths = [min(max(map(len, column)), 90) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    lines = []
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def as_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
