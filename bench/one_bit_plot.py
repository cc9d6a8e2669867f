"""Draws held-out loss against wall time, from the log of examples/one_bit.py."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

LINES = {
    "ddp": ("DDP", "0.15", "-"),
    "bf16": ("DDP, bf16 hook", "0.5", "--"),
    "powersgd": ("DDP, PowerSGD of rank 4", "tab:green", ":"),
    "hook": ("DDP, one_bit_hook", "tab:orange", "-"),
    "adam": ("OneBitAdam", "tab:blue", "-"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("chart", type=Path)
    parser.add_argument("--title", default="")
    options = parser.parse_args()
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for run in map(json.loads, options.log.read_text().splitlines()):
        label, color, style = LINES[run["method"]]
        seconds, losses = zip(*run["curve"], strict=True)
        axes.plot(seconds, losses, style, color=color, label=label, marker="o", markevery=[-1])
    axes.set(xlabel="seconds of training", ylabel="held-out loss, nats a byte", title=options.title)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.chart, dpi=110)


if __name__ == "__main__":
    main()
