"""Turns downloaded layers into the trees and files that runtimes take."""

import asyncio
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from brink.errors import BadInput
from brink.tools import programs
from brink_agent.images import child, erofs, oci
from brink_agent.images.defaults import Defaults
from brink_agent.images.layers import LayerGroup
from brink_agent.images.overlay import merged
from brink_agent.images.prepare_root import add_shell, prepare_root
from brink_agent.tasks import uninterrupted

_MAX_DEPTH = 256
_LEAST_FILE_BYTES = 512


async def unpack(
    layout: oci.Layout, group: LayerGroup, tree: Path, lowers: Sequence[Path], max_bytes: int
) -> int:
    """Makes `tree` of what the layers change in `lowers`, and returns its size.

    Raises BadInput, ProgramFailed or WroteTooMuch.
    """
    tree.mkdir(0o755, parents=True)
    if group.layers:
        layout.select(await _without_zstd(layout, group, max_bytes), group.diff_ids)
        umoci = await asyncio.to_thread(programs.UMOCI.path)
        rootless = ("--rootless",) if os.geteuid() != 0 else ()
        options = ("--log=error", "raw", "unpack", *rootless, "--image", f"{layout.folder}:{oci.TAG}")
        async with merged(tree, lowers, layout.folder) as root:
            await child.run(umoci, *options, root, max_bytes=max_bytes, fills=layout.folder)
    return await uninterrupted(asyncio.to_thread(_measure, tree, max_bytes))


async def finish(
    tree: Path, lowers: Sequence[Path], execution: oci.Execution, scratch: Path
) -> tuple[Defaults, int]:
    """Makes an image's uppermost tree ready to run. Returns its defaults, and the bytes that this added."""

    def prepare(root: Path) -> tuple[Defaults, int]:
        return prepare_root(root, execution), add_shell(root, programs.BUSYBOX.path())

    async with merged(tree, lowers, scratch) as root:
        return await uninterrupted(asyncio.to_thread(prepare, root))


async def pack(tree: Path, file: Path, digest: str, max_bytes: int) -> int:
    """Packs a tree into an EROFS file, and returns the file's size."""
    # Python trusts a compiled module only if its source has the time that it had when it was compiled.
    command = await asyncio.to_thread(erofs.command, tree, file, digest, "--preserve-mtime")
    await child.run(*command, max_bytes=2 * max_bytes + (64 << 20))
    return await uninterrupted(asyncio.to_thread(_seal, file))


async def _without_zstd(layout: oci.Layout, group: LayerGroup, max_bytes: int) -> list[oci.Descriptor]:
    """umoci reads only gzip before 0.5. It still checks each layer against the digest that it is given here."""
    layers = list(group.layers)
    for index, layer in enumerate(layers):
        if layer.media_type.endswith("zstd"):
            plain = oci.Descriptor(media_type=oci.PLAIN_LAYER, digest=group.diff_ids[index], size=0)
            if not (file := layout.blob(plain.digest)).exists():
                zstd = await asyncio.to_thread(programs.ZSTD.path)
                await child.run(
                    zstd, "-dq", "--no-sparse", layout.blob(layer.digest), "-o", file, max_bytes=max_bytes
                )
                max_bytes -= file.stat().st_size
            layers[index] = plain.but(size=file.stat().st_size)
    return layers


def _measure(tree: Path, max_bytes: int) -> int:
    """Measures the tree. Without root it also opens each folder to its owner, who stands in for root."""
    if tree.is_symlink() or not tree.is_dir():
        raise BadInput("its root is not a folder")
    size_bytes, folders = 0, [(str(tree), 0)]
    linked: set[int] = set()
    while folders:
        folder, depth = folders.pop()
        if depth > _MAX_DEPTH:
            raise BadInput(f"its folders are nested more than {_MAX_DEPTH} deep")
        if os.geteuid() != 0:
            Path(folder).chmod(stat.S_IMODE(os.lstat(folder).st_mode) | stat.S_IRWXU)
        with os.scandir(folder) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    folders.append((entry.path, depth + 1))
                elif status.st_nlink > 1:
                    if status.st_ino in linked:
                        continue
                    linked.add(status.st_ino)
                size_bytes += max(status.st_blocks * 512, status.st_size, _LEAST_FILE_BYTES)
        if size_bytes > max_bytes:
            raise child.WroteTooMuch(f"the tree takes over {max_bytes} bytes")
    return size_bytes


def _seal(file: Path) -> int:
    file.chmod(0o444)
    with file.open("rb") as content:
        os.fsync(content.fileno())
    return file.stat().st_size
