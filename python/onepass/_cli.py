"""The `onepass` command."""

import argparse
import json
from collections.abc import Sequence

from . import _core
from ._bench import command as bench


def print_info(as_json: bool) -> None:
    info = _core.info()
    if as_json:
        print(json.dumps(info, indent=2))
        return
    devices = [
        f"{found['device']} {found['name']} ({found['memory_bytes'] / 2**30:.0f} GiB)"
        for found in info["devices"]
    ]
    if info["gpu_problem"]:
        devices.append(f"no GPU ({info['gpu_problem']})")
    print(f"onepass {info['version']}")
    print(f"back ends:       {', '.join(info['backends'])}")
    print(f"devices:         {', '.join(['cpu', *devices])}")
    print(f"instruction set: {info['instruction_set']}")
    print(f"threads:         {info['threads']}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="onepass")
    parser.add_argument("--version", action="version", version=_core.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="show back ends, devices, instruction set and threads")
    info.add_argument("--json", action="store_true", help="print JSON")
    bench.add_arguments(
        commands.add_parser("bench", help="time the kernels beside their peers and the floor")
    )
    arguments = parser.parse_args(argv)
    if arguments.command == "info":
        print_info(arguments.json)
        return 0
    try:
        return bench.run(arguments)
    except bench.UsageError as error:
        parser.exit(2, f"onepass bench: {error}\n")
    except KeyboardInterrupt:
        return 130
