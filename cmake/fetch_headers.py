"""Install pinned header-only dependencies from conda-forge: fetch_headers.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    # Only headers are used, so neither the platform nor the packages' run-time needs matter.
    found = await rattler.Gateway().query(["conda-forge"], ["linux-64"], specs, recursive=False)
    newest = {
        record.name.normalized: record
        for record in sorted(found[0], key=lambda record: record.build_number)
    }
    await rattler.install(list(newest.values()), target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # rattler's worker threads can crash an interpreter that is shutting down.
    os._exit(0)
