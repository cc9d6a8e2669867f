"""Results as a table, as JSON and as a chart."""

import dataclasses
import importlib
import json
import statistics
from pathlib import Path
from typing import Any

from .measure import Result

HEADER = f"{'case':<50}{'time':>10}{'GB/s':>8}{'floor':>7}  {'best peer':<14}{'time':>10}{'ratio':>8}{'error':>9}"


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def row(result: Result) -> str:
    share = f"{result.floor_share:.0%}" if result.floor_share else "-"
    peer = result.best_peer
    against = (
        f"{peer:<14}{_time(result.peer_seconds[peer]):>10}{result.speedup:>7.2f}x"
        if peer
        else f"{'-':<14}{'-':>10}{'-':>8}"
    )
    rate = result.least_bytes / result.seconds / 1e9
    failed = f"  ({', '.join(result.peer_failures)} failed)" if result.peer_failures else ""
    return f"{result.case:<50}{_time(result.seconds):>10}{rate:>8.1f}{share:>7}  {against}{result.error:>9.0e}{failed}"


def summary(results: list[Result]) -> list[str]:
    lines = []
    for family in dict.fromkeys(result.family for result in results):
        ratios = [r.speedup for r in results if r.family == family and r.speedup]
        if ratios:
            lines.append(
                f"{family}: {statistics.geometric_mean(ratios):.2f}x the best peer (geometric mean of {len(ratios)})"
            )
    return lines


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
