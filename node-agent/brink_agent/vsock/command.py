"""What a guest is asked to run, and what came of it.

Nobody changes these, but freezing them would slow each command.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

ROOT = (0, 0)


@dataclass(slots=True)
class Command:
    """A program to run in a guest, with its input and its limits."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the image's ENV, and to a default PATH and HOME."""
    cwd: str | None = None
    stdin: bytes = b""
    timeout_seconds: float | None = None
    """After this long, the command and all that descends from it are killed."""
    max_output_bytes: int = 16 << 20
    """For stdout and stderr each. The rest is dropped, and the command goes on."""
    user: tuple[int, int] | None = None
    """A uid and a gid; by default the image's USER."""


@dataclass(slots=True)
class CommandResult:
    """How a command ended, with its output unless that was streamed."""

    exit_code: int
    """128 + n if signal n ended it; 127 if the program was not found; 126 if it could not be started."""
    signal: int | None
    stdout: bytes
    stderr: bytes
    timed_out: bool
    truncated: bool
