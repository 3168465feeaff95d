"""Paths in an unpacked image. Its symbolic links mean what they will in a sandbox, and never lead out of it."""

import contextlib
import os
from pathlib import Path

from brink.tools.lookup import output_of

_MAX_LINKS = 40


def resolve(tree: Path, path: str) -> Path | None:
    """Returns where `path` leads, whether or not anything is there, or None if its links form a loop.

    The result has no link in it. That stays true only while nobody else writes to the tree.
    """
    reached: list[str] = []
    ahead, links = path.split("/")[::-1], 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            del reached[-1:]
        elif name in ("", "."):
            continue
        elif (here := tree.joinpath(*reached, name)).is_symlink():
            if (links := links + 1) > _MAX_LINKS:
                return None
            target = str(here.readlink())
            ahead += target.split("/")[::-1]
            reached = [] if target.startswith("/") else reached
        else:
            reached.append(name)
    return tree.joinpath(*reached)


def read(tree: Path, path: str, max_bytes: int) -> bytes:
    """Reads a regular file, and nothing else: opening a device or a FIFO could do anything."""
    if not (file := resolve(tree, path)) or not file.is_file():
        return b""
    with file.open("rb") as stream:
        return stream.read(max_bytes)


def remove(path: Path) -> None:
    """Removes whatever is there, however deep, and even folders that their owner may not write to."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with contextlib.suppress(OSError):
        path.rmdir()
        return
    if os.geteuid() != 0:
        output_of("chmod", "-R", "u+rwX", "--", path)
    output_of("rm", "-rf", "--one-file-system", "--", path)
