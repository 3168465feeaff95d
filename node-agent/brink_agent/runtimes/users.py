"""The users of a Process guest. Under an agent that is root it has them all, and under another it has one."""

import contextlib
import functools
import json
import os
import socket
from pathlib import Path
from typing import Self

from brink_agent.images.image import Image

# Docker's, but for two that do nothing in a user namespace. SYS_RESOURCE lets the daemon find other users' processes.
_CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "NET_RAW"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT", "SYS_RESOURCE"),
)
_TIMEOUT_S = 180


def as_one_user(image: Image) -> tuple[str, ...]:
    """Returns bubblewrap's arguments that map the agent's own user to the ids of the image's USER."""
    return ("--uid", str(image.user[0]), "--gid", str(image.user[1]))


class UserMapping:
    """Maps the ids of a guest's user namespace.

    bubblewrap maps one user by itself. For more, it tells its child's pid, and waits while we map them.
    """

    def __init__(self, image: Image) -> None:
        self._image = image
        self._all = os.geteuid() == 0
        self._info, self._their_info = socket.socketpair()
        self._go, self._their_go = socket.socketpair()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for end in (self._info, self._their_info, self._go, self._their_go):
            end.close()

    @property
    def fds(self) -> tuple[int, ...]:
        return (self._their_info.fileno(), *([self._their_go.fileno()] if self._all else []))

    @property
    def arguments(self) -> tuple[str, ...]:
        info = ("--info-fd", str(self._their_info.fileno()))
        if not self._all:
            return (*info, *as_one_user(self._image))
        capabilities = (word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}"))
        go = str(self._their_go.fileno())
        # Named as --block-fd too, or it would stay open in the guest.
        return (*info, "--userns-block-fd", go, "--block-fd", go, *capabilities)

    def apply(self) -> bytes:
        """Maps the users, lets bubblewrap go on, and returns its JSON. If it has died, its console says why."""
        self._their_info.close()
        self._info.settimeout(_TIMEOUT_S)
        info = b""
        while not info.rstrip().endswith(b"}") and (more := self._info.recv(4096)):
            info += more
        if self._all and info:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                child = Path(f"/proc/{json.loads(info)['child-pid']}")
                for name in ("uid_map", "gid_map"):
                    (child / name).write_bytes(_ids_as_themselves(name))
        self._go.close()
        return info


@functools.cache
def _ids_as_themselves(name: str) -> bytes:
    ranges = (line.split() for line in Path("/proc/self", name).read_text().splitlines())
    return "".join(f"{first} {first} {count}\n" for first, _, count in ranges).encode()
