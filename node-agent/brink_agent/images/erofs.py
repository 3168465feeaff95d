"""How a tree becomes a read-only disk of a microVM."""

import uuid
from pathlib import Path

from brink.tools import programs
from brink_agent.images.image import Image

FILE = "root.erofs"


def disks_of(image: Image) -> dict[str, Path]:
    """Returns an image's files by the names that they have in a jail and in a snapshot, the uppermost first."""
    return {FILE: image.root} | {f"lower-{number}.erofs": file for number, file in enumerate(image.lowers)}


def disks_in(folder: Path) -> dict[str, Path]:
    return {file.name: file for file in folder.glob("*.erofs")}


def command(tree: Path, file: Path, digest: str, *options: str) -> tuple[str | Path, ...]:
    """Returns the mkfs command. It does not compress, so a read costs none of the CPU time that sweeps measure."""
    identity = uuid.UUID(digest.removeprefix("sha256:")[:32])
    return (programs.MKFS_EROFS.path(), "--quiet", f"-U{identity}", *options, file, tree)
