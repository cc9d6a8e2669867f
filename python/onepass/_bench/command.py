"""The options of `onepass bench`, and its loop over the cases."""

import argparse
import functools
import os
import sys
from pathlib import Path

from .. import _core
from . import chains, elementwise, logsumexp, losses, report, signs, sparse, streaming, sweep
from .case import Case
from .libraries import LIBRARIES, Library, is_installed, open_library
from .measure import PEERS, Bench
from .native import Caller


class UsageError(Exception):
    pass


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "filters",
        nargs="*",
        metavar="FILTER",
        help="run the cases whose family and name hold all words of any filter",
    )
    add("--list", action="store_true", help="list the cases and stop")
    add(
        "--sweep",
        type=int,
        nargs="?",
        const=200,
        metavar="COUNT",
        help="random cases instead, up to the size of a large input (default: 200)",
    )
    add("--seed", type=int, default=0, help="of the sweep")
    add("--device", choices=("cpu", "cuda", "xpu"), help="default: cuda if there is one, else cpu")
    add(
        "--framework",
        choices=tuple(LIBRARIES),
        help="whose arrays onepass gets; default: the first installed",
    )
    add(
        "--through",
        nargs=2,
        metavar=("LANGUAGE", "FILE"),
        help="make the sweep's calls from c or c++, with the build's libonepass_bench.so",
    )
    add("--peers", default="all", help=f"all, none, or some of {','.join(PEERS)}")
    add(
        "--megabytes",
        type=int,
        default=256,
        help="the size of a large input, in MiB (default: 256)",
    )
    add("--threads", type=int, help="CPU threads, for onepass and its peers")
    add("--seconds", type=float, default=0.2, help="time spent on each timing (default: 0.2)")
    add(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write all results as JSON; without FILE, print only that",
    )
    add(
        "--plot",
        nargs="?",
        const="onepass-bench.png",
        metavar="FILE",
        help="draw a chart; needs matplotlib",
    )


def _select(arguments: argparse.Namespace, size: int) -> list[Case]:
    filters = arguments.filters
    modules = logsumexp, losses, sparse, signs, elementwise, chains, streaming
    if arguments.sweep is None:
        cases = [case for module in modules for case in module.cases(size)]
    else:
        cases = list(sweep.cases(size, arguments.seed, arguments.sweep, not arguments.through))

    def matches(case: Case, words: str) -> bool:
        own = f"{case.family} {case.title}".lower().replace(",", "").split()
        return all(word in own for word in words.lower().replace(",", "").split())

    for words in filters:
        if not any(matches(case, words) for case in cases):
            raise UsageError(f"no case has the words {words!r}; --list shows them all")
    return [case for case in cases if not filters or any(matches(case, words) for words in filters)]


def _parse_peers(given: str) -> list[str]:
    peers = {"all": list(PEERS), "none": []}.get(given, given.split(","))
    if unknown := [peer for peer in peers if peer not in PEERS]:
        raise UsageError(f"unknown peer {unknown[0]!r}; choose from {', '.join(PEERS)}")
    return peers


def _open(framework: str | None, device: str | None, threads: int) -> Library:
    has_cuda = any(
        found["device"].startswith(("cuda", "rocm")) for found in _core.info()["devices"]
    )
    if device == "cuda" and not has_cuda:
        raise UsageError("onepass has no GPU here; `onepass info` says why")
    for where in [device] if device else ["cuda", "cpu"] if has_cuda else ["cpu"]:
        for name in [framework] if framework else LIBRARIES:
            if library := open_library(name, where, threads):
                return library
    raise UsageError(f"found no {framework or 'array library'} with support for {where}")


def _limit_threads(threads: int) -> None:
    """JAX has no setting for its threads, so every library is held to as many cores."""
    _core.set_num_threads(threads)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def _check(arguments: argparse.Namespace) -> None:
    if (
        min(
            arguments.megabytes,
            arguments.seconds,
            1 if arguments.threads is None else arguments.threads,
        )
        <= 0
    ):
        raise UsageError("--megabytes, --seconds and --threads must be positive")
    if arguments.plot and not is_installed("matplotlib"):
        raise UsageError("--plot needs matplotlib: pip install matplotlib")
    if arguments.through:
        language, path = arguments.through
        if language not in ("c", "c++") or not Path(path).is_file():
            raise UsageError("--through takes c or c++, and then the file libonepass_bench.so")
        if arguments.sweep is None or arguments.framework not in (None, "torch"):
            raise UsageError("--through needs --sweep, and holds its arrays in PyTorch")
    for path in (arguments.json, arguments.plot):
        if path and (Path(path).is_dir() or not Path(path).parent.is_dir()):
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")
    if arguments.plot and Path(arguments.plot).suffix not in (".png", ".svg", ".pdf"):
        raise UsageError("--plot takes a .png, .svg or .pdf file")


def _progress(step: str, who: str) -> None:
    if sys.stderr.isatty():
        print(f"{step}: {who}\033[K", end="\r", file=sys.stderr, flush=True)
    elif who == "onepass":
        print(step, file=sys.stderr, flush=True)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    size = arguments.megabytes << 20
    cases = _select(arguments, size)
    if arguments.list:
        print("\n".join(f"{case.family}: {case.title}" for case in cases))
        return 0
    peers = _parse_peers(arguments.peers)
    if arguments.threads:
        _limit_threads(arguments.threads)
    info = _core.info()
    caller = arguments.through and Caller(arguments.through[0], Path(arguments.through[1]))
    library = _open("torch" if caller else arguments.framework, arguments.device, info["threads"])
    interface = caller.language if caller else library.name
    bench = Bench(library, peers, size, info["threads"], arguments.seconds, caller)
    on_cpu = library.device == "cpu"
    hardware = (
        f"CPU, {info['instruction_set']}, {info['threads']} threads"
        if on_cpu
        else info["devices"][0]["name"]
    )
    show = functools.partial(
        print, file=sys.stderr if arguments.json == "-" else sys.stdout, flush=True
    )
    show(f"{hardware}; through {interface}; copy bandwidth {bench.bandwidth / 1e9:.1f} GB/s")
    show(f"peers: {', '.join(bench.peers) or 'none'}")
    runnable = [case for case in cases if bench.can_run(case)]
    if len(runnable) < len(cases):
        left = len(cases) - len(runnable)
        show(f"left out: {left} cases that need ml_dtypes, scipy, out=, PyTorch or a GPU")
    show(report.HEADER)

    results = []
    for number, case in enumerate(runnable, 1):
        step = f"[{number}/{len(runnable)}] {case.title}"
        if result := bench.measure(case, functools.partial(_progress, step)):
            results.append(result)
            show(report.row(result))
    for line in report.summary(results):
        show(line)
    if arguments.sweep is not None:
        show("\n".join(report.worst(results)))

    if arguments.json:
        setup = {
            "version": info["version"],
            "hardware": hardware,
            "framework": interface,
            "copy_bytes_per_second": bench.bandwidth,
        }
        text = report.to_json(setup, results)
        print(text) if arguments.json == "-" else Path(arguments.json).write_text(text)
    if arguments.plot:
        report.plot(hardware, results, Path(arguments.plot))
    return 0
