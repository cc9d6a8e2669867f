"""Results as a table, as JSON and as a chart."""

import dataclasses
import importlib
import json
import statistics
from pathlib import Path
from typing import Any

from .measure import Result

_ROW = "{:<72}{:>10}{:>8}{:>7}  {:<14}{:>10}{:>8}{:>9}"
HEADER = _ROW.format("case", "time", "GB/s", "floor", "best peer", "time", "ratio", "error")


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def row(result: Result) -> str:
    peer = result.best_peer
    line = _ROW.format(
        result.case,
        _time(result.seconds),
        f"{result.least_bytes / result.seconds / 1e9:.1f}",
        f"{result.floor_share:.0%}" if result.floor_share else "-",
        peer or "-",
        _time(result.peer_seconds[peer]) if peer else "-",
        f"{result.speedup:.2f}x" if peer else "-",
        f"{result.error:.0e}",
    )
    return line + (f"  ({', '.join(result.peer_failures)} failed)" if result.peer_failures else "")


def summary(results: list[Result]) -> list[str]:
    lines = []
    for family in dict.fromkeys(result.family for result in results):
        ratios = [r.speedup for r in results if r.family == family and r.speedup]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            lines.append(f"{family}: {mean:.2f}x the best peer (geometric mean of {len(ratios)})")
    return lines


def worst(results: list[Result], count: int = 10) -> list[str]:
    ranked = sorted((r for r in results if r.speedup), key=lambda r: r.speedup or 0)
    return ["", "the lowest ratios:", *map(row, ranked[:count])]


def to_json(setup: dict[str, Any], results: list[Result]) -> str:
    rows = [
        dataclasses.asdict(r)
        | {"floor_share": r.floor_share, "best_peer": r.best_peer, "speedup": r.speedup}
        for r in results
    ]
    return json.dumps(setup | {"results": rows}, indent=1)


def plot(title: str, results: list[Result], path: Path) -> None:
    """Speed against the best peer, or against the floor if no peer ran."""
    compared = [(r, r.speedup) for r in results if r.speedup]
    bars = compared or [(r, r.floor_share) for r in results if r.floor_share]
    figure = importlib.import_module("matplotlib.figure").Figure(
        (9, 1.2 + 0.26 * len(bars)), layout="constrained"
    )
    axes = figure.subplots()
    families = list(dict.fromkeys(r.family for r, _ in bars))
    drawn = axes.barh(
        [r.case for r, _ in bars],
        [value for _, value in bars],
        color=[f"C{families.index(r.family)}" for r, _ in bars],
    )
    labels = [f"{value:.1f}x {r.best_peer}" if compared else f"{value:.0%}" for r, value in bars]
    axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.2, y=0.01)
    axes.set(
        title=title, xlabel="speed against the best peer" if compared else "share of the floor"
    )
    figure.savefig(path)
