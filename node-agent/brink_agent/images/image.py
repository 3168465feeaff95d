"""A root filesystem, in the form that one runtime takes."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class ImageFormat(StrEnum):
    """The form of a root filesystem on disk. The values are stored in the cache, and so cannot change."""

    TREE = "Process"
    EROFS = "Firecracker"


@dataclass(frozen=True)
class Image:
    """An image that is ready on this node."""

    digest: str
    """`sha256:` and 64 hex digits."""
    root: Path
    """An EROFS file or a tree."""
    anchor: Path
    """The image stays for as long as this file has another hard link. An EROFS file is its own anchor."""
    user: tuple[int, int] = (0, 0)
    """The uid and gid that its commands have by default."""
    lowers: tuple[Path, ...] = ()
    """What `root` lies on in an overlay, the uppermost first. Other images share these."""
