"""A trainer that repeats one thing for a time. It runs under this version's SDK and under the release's."""

import asyncio
import contextlib
import sys
import time

from brink import AsyncClient


async def leases(pool, until):
    count = 0
    while time.monotonic() < until:
        async with pool.sandbox() as sandbox:
            assert (await sandbox.exec(["true"])).exit_code == 0
        count += 1
    return count


async def commands(sandbox, until):
    count = 0
    while time.monotonic() < until:
        assert (await sandbox.exec(["true"])).exit_code == 0
        count += 1
    return count


async def main():
    """Reads lines of a kind of work, how many at once and for how long. Answers each with how much was done."""
    async with AsyncClient.from_kubeconfig() as client, contextlib.AsyncExitStack() as leased:
        pool, held = client.pool("bench"), []
        while line := await asyncio.to_thread(sys.stdin.readline):
            kind, at_once, seconds = line.split()
            if kind == "leases":
                await leased.aclose()
                held, until = [], time.monotonic() + float(seconds)
                work = [leases(pool, until) for _ in range(int(at_once))]
            else:
                held = held or await leased.enter_async_context(pool.group(int(at_once)))
                until = time.monotonic() + float(seconds)
                work = [commands(each, until) for each in held]
            print(sum(await asyncio.gather(*work)), flush=True)


asyncio.run(main())
