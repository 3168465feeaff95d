"""Shows a tree over those below it, as a sandbox will see them. No mount of the agent's own changes."""

import asyncio
import contextlib
import logging
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from brink.errors import BrinkError
from brink_agent.tasks import uninterrupted
from brink_agent.vsock.programs import program

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def merged(upper: Path, lowers: Sequence[Path], scratch: Path) -> AsyncIterator[Path]:
    """Yields a path to the view. What is changed there goes to `upper`, in the form of an overlay's layer.

    `lowers` has the uppermost first. `scratch` is on the filesystem of `upper`, and the caller removes it.
    """
    if not lowers:
        yield upper
        return
    folder, pipe = Path(tempfile.mkdtemp(dir=scratch)).resolve(), asyncio.subprocess.PIPE
    keeper = await asyncio.create_subprocess_exec(
        program("brinkd"), "--merge", upper, folder, *lowers, stdin=pipe, stdout=pipe, stderr=pipe
    )
    assert keeper.stdin
    assert keeper.stdout
    assert keeper.stderr
    try:
        if not await keeper.stdout.readline():
            raise BrinkError((await keeper.stderr.read()).decode(errors="replace").strip())
        yield Path(f"/proc/{keeper.pid}/root{folder}/tree")
    finally:
        keeper.stdin.close()
        await uninterrupted(keeper.wait())


async def can_merge(scratch: Path) -> bool:
    """Says whether `merged` works on this filesystem. It does not on NFS, or on another overlay."""
    upper, lower = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    try:
        async with merged(upper, [lower], scratch):
            return True
    except BrinkError as error:
        log.warning("Images cannot share layers in this state directory, so each is kept whole: %s", error)
        return False
