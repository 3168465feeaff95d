"""What a node's admin decides about images."""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from brink.api.holds import PULLS_AT_ONCE
from brink.host_flags import DEFAULT_IMAGE_CACHE, DEFAULT_MAX_IMAGE
from brink.logins import Logins
from brink.resources.units import size_bytes

# Services, and the addresses at which a login helper asks its cloud for the node's identity.
_NEVER_PROXIED = (".svc", ".cluster.local", "169.254.0.0/16", "fd00:ec2::/32", "metadata.google.internal")


@dataclass(frozen=True)
class ImageSettings:
    cache_bytes: int | None = None
    """By default, it depends on the disk."""
    max_image_bytes: int = size_bytes(DEFAULT_MAX_IMAGE)
    mirrors: tuple[str, ...] = ()
    """Each is REGISTRY=MIRROR. They are tried in order, and then the registry itself."""
    insecure_registries: tuple[str, ...] = ()
    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()
    auth_file: Path | None = None
    """In Docker's format, and read at each pull. With no logins at all, skopeo uses the user's own."""
    auth_namespaces: tuple[str, ...] = ()
    """Those that may use it."""
    build_registry: str | None = None
    """A registry and a path in it, below which each namespace has a repository of built images."""
    local: bool = False
    """Whether a name may point into this machine's files."""
    pull_seconds: float = 1800
    """For one image's download and conversion together."""
    stall_seconds: float = 120
    pulls_at_once: int = PULLS_AT_ONCE
    logins: Logins = field(default_factory=Logins)
    """A namespace's own, which come before those of `auth_file`."""

    @classmethod
    def from_flags(cls, flags: argparse.Namespace, *, local: bool = False) -> Self:
        return cls(
            cache_bytes=size_bytes(flags.image_cache) if flags.image_cache else None,
            max_image_bytes=size_bytes(flags.max_image_size or DEFAULT_MAX_IMAGE),
            mirrors=tuple(flags.registry_mirror or ()),
            insecure_registries=tuple(flags.insecure_registry or ()),
            proxy=flags.registry_proxy,
            no_proxy=tuple(flags.registry_no_proxy or ()),
            auth_file=getattr(flags, "registry_auth_file", None),
            auth_namespaces=tuple(getattr(flags, "registry_secret_for", None) or ()),
            build_registry=getattr(flags, "build_registry", None),
            local=local,
        )

    @property
    def proxy_variables(self) -> dict[str, str]:
        """For the programs that reach registries. The agent's own requests to the API server take no proxy."""
        if not self.proxy:
            return {}
        direct = ",".join([*_NEVER_PROXIED, *self.no_proxy])
        return {"HTTP_PROXY": self.proxy, "HTTPS_PROXY": self.proxy, "NO_PROXY": direct}

    def cache_bytes_on(self, disk_bytes: int) -> int:
        default_bytes = min(size_bytes(DEFAULT_IMAGE_CACHE), disk_bytes // 2)
        return default_bytes if self.cache_bytes is None else self.cache_bytes

    def of(self, namespace: str, logins: Logins) -> Self:
        """Returns the settings with which that namespace pulls."""
        return replace(
            self, auth_file=self.auth_file if namespace in self.auth_namespaces else None, logins=logins
        )
