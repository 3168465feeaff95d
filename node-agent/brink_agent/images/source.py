"""Gets manifests and layers out of registries, layouts and archives, and built ones into a registry, through skopeo."""

import asyncio
import contextlib
import hashlib
import json
import random
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from brink.image_names import LocalReference, Reference
from brink.tools import programs
from brink_agent.errors import LaunchFailed, failure
from brink_agent.images import child, oci
from brink_agent.images.layers import large_layers
from brink_agent.images.settings import ImageSettings

Name = Reference | LocalReference

_NO_ANSWER = "Check the node's route to the registry. One with no trusted TLS needs --insecure-registry."
_RATE_LIMITED = (
    "toomanyrequests|too many requests|rate exceeded|ThrottlingException|(status|StatusCode|registry):? 429"
)
# skopeo notes every blob in one database for the whole machine, and crashes for good once that is damaged. It has no
# flag for that, but keeps the notes in memory if it takes itself for a user who has no folder for them.
_NO_BLOB_CACHE = {"_CONTAINERS_ROOTLESS_UID": "65534", "XDG_DATA_HOME": "/dev/null"}
_RETRY_SECONDS = (1, 2, 4, 8, 16, 32)
# skopeo has one exit code for all failures. The first row that fits its words decides.
_FAILURES = (
    (
        "no space left on device|disk quota exceeded",
        "ImageFailed",
        "Check the node's disk space, or lower --image-cache.",
    ),
    (
        "no image found in (image index|manifest list)|cannot be used on this platform",
        "ImageWrongPlatform",
        "Build it for this node's architecture, or select other nodes.",
    ),
    (
        _RATE_LIMITED,
        "ImageUnreachable",
        "The registry limits its rate. Log in to it, raise its quota, or give it a mirror.",
    ),
    (
        "dial tcp|pinging container registry|unexpected EOF"
        "|transfer stalled|connection reset|i/o timeout|(status|StatusCode):? 5[0-9][0-9]",
        "ImageUnreachable",
        _NO_ANSWER,
    ),
    (
        "unauthorized|authentication required|access to the resource is denied|denied:|invalid username"
        "|getting credentials|getting username and password|(status|StatusCode):? 40[13]",
        "ImageUnauthorized",
        "Check the name, and that sandbox.imagePullSecrets has a login for its registry.",
    ),
    (
        "(manifest|name) unknown|not found|no descriptor found|no such file|(status|StatusCode):? 404",
        "ImageNotFound",
        "Check its name and its tag.",
    ),
)


class Source:
    """The place that one image comes from. It lasts for one piece of work, with temporary files in `scratch`."""

    def __init__(self, name: Name, settings: ImageSettings, scratch: Path) -> None:
        self._name = name
        self._settings = settings
        self._scratch = scratch

    async def resolve(self) -> tuple[str, tuple[str, ...], list[str]]:
        """Returns the digest of what the name stands for now, which may be an index, and its architectures.

        Last come the digests of its large layers for this node, if a registry tells them.
        """
        raw = await self._skopeo("inspect", "--raw")
        digest = self._checked_digest(raw)
        if entries := oci.Index.model_validate_json(raw).manifests:
            platforms = [(entry.platform, entry.digest) for entry in entries]
            linux = {each.architecture: its for each, its in platforms if each and each.os == "linux"}
            if (own := linux.get(oci.architecture())) and isinstance(self._name, Reference):
                raw = await self._of(own)._skopeo("inspect", "--raw")
        else:
            config = oci.Config.model_validate_json(await self._of(digest)._skopeo("inspect", "--config"))
            linux = {config.architecture: digest} if config.os == "linux" else {}
        if not linux:
            raise failure("ImageWrongPlatform", f"The image {self._name} is not for Linux. Use one that is.")
        layers = oci.LayerList.model_validate_json(raw).layers or []
        return digest, tuple(sorted(linux)), [layers[index].digest for index in large_layers(layers)]

    async def download(self, layout: oci.Layout) -> None:
        """Downloads this node's platform alone, and only the blobs that the layout lacks."""
        await self._skopeo(
            *("copy", "--quiet", "--remove-signatures", "--dest-oci-accept-uncompressed-layers"),
            target=f"oci:{layout.folder}:{oci.TAG}",
        )
        if isinstance(self._name, LocalReference):  # skopeo cannot ask a layout for a digest.
            self._checked_digest(await self._skopeo("inspect", "--raw"))

    async def manifest(self) -> bytes | None:
        """Returns that of what the name stands for now, or None if the registry has no such image."""
        try:
            return await self._skopeo("inspect", "--raw")
        except LaunchFailed as error:
            if error.problem.reason != "ImageNotFound":
                raise
        return None

    async def download_folder(self, folder: Path) -> None:
        """Downloads this node's platform as plain files. A layout would lose Docker's own fields, such as SHELL."""
        await self._skopeo("copy", "--quiet", "--remove-signatures", target=f"dir:{folder}")

    async def upload_folder(self, folder: Path) -> None:
        """Uploads such a folder as it is. It may lack the layers that the repository has."""
        await self._skopeo("copy", "--quiet", "--preserve-digests", source=f"dir:{folder}")

    def _of(self, digest: str) -> "Source":
        return Source(self._name.pinned(digest), self._settings, self._scratch)

    def _checked_digest(self, manifest: bytes) -> str:
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        if self._name.digest not in (None, digest):
            raise failure("ImageNotFound", f"The image {self._name} has changed to {digest}. Start again.")
        return digest

    async def _skopeo(self, verb: str, *options: str, source: str = "", target: str = "") -> bytes:
        registries = self._scratch / "registries.conf"
        registries.write_text(registries_conf(self._settings), encoding="utf-8")
        auth_file = self._scratch / "auth.json"
        if auth := _docker_config(self._settings):
            auth_file.write_text(json.dumps(auth), encoding="utf-8")
        skopeo = await asyncio.to_thread(programs.SKOPEO.path)
        copies = 2 if isinstance(self._name, LocalReference) else 1  # An archive is unpacked first.
        run = partial(
            child.run,
            skopeo,
            # The machine's policy for signatures is about its own containers, and may not exist.
            *("--insecure-policy", f"--tmpdir={self._scratch}"),
            *(f"--registries-conf={registries}", verb, *options),
            *(("--authfile", str(auth_file)) if auth else ()),
            *("--", *filter(None, (source, _transport(self._name), target))),
            max_bytes=copies * self._settings.max_image_bytes,
            stall_seconds=self._settings.stall_seconds,
            env=self._settings.proxy_variables | _NO_BLOB_CACHE,
        )
        with self._explained("pushed" if source else "pulled"):
            for seconds in _RETRY_SECONDS:
                try:
                    return await run()
                except child.ProgramFailed as error:
                    if not re.search(_RATE_LIMITED, str(error), re.IGNORECASE):
                        raise
                await asyncio.sleep(seconds * random.uniform(0.5, 1.5))  # A whole pool asks at once.
            return await run()

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except child.ProgramFailed as error:
            # The last error is the registry's own, after those of its mirrors.
            words = str(error).rpartition("]): ")[2]
            reason, cure = next(
                (row[1:] for row in _FAILURES if re.search(row[0], words, re.IGNORECASE)),
                ("ImageInvalid", "Build and push it again."),
            )
            if reason == "ImageUnauthorized" and f"{self._name}".startswith(
                f"{self._settings.build_registry}/"
            ):
                cure = "Check that brink's --registry-secret may read and write this repository."
            cure = " ".join([*self._settings.logins.faults, cure])
            raise failure(reason, f"The image {self._name} cannot be {verb}: {error}. {cure}") from None


def _docker_config(settings: ImageSettings) -> dict[str, Any]:
    own, file = settings.logins.auths, settings.auth_file
    config: dict[str, Any] = json.loads(file.read_bytes()) if file and file.exists() else {}
    if own:
        helpers = {name: helper for name, helper in config.get("credHelpers", {}).items() if name not in own}
        config |= {"auths": config.get("auths", {}) | own, "credHelpers": helpers}
    return config


def registries_conf(settings: ImageSettings) -> str:
    """Returns a containers-registries.conf(5). A JSON string is also a TOML string."""

    def place(table: str, location: str) -> str:
        insecure = location.partition("/")[0] in settings.insecure_registries
        return f"[[{table}]]\nlocation = {json.dumps(location)}\ninsecure = {json.dumps(insecure)}\n"

    mirrors: dict[str, list[str]] = {registry: [] for registry in settings.insecure_registries}
    for registry, _, mirror in (each.partition("=") for each in settings.mirrors):
        mirrors.setdefault(registry, []).append(mirror)
    return "".join(
        place("registry", registry) + "".join(place("registry.mirror", mirror) for mirror in its_mirrors)
        for registry, its_mirrors in mirrors.items()
    )


def _transport(name: Name) -> str:
    """Built from the parsed parts, so that no name can choose another transport."""
    if isinstance(name, LocalReference):
        return f"{name.transport}:{name.path}" + (f":{name.tag}" if name.tag else "")
    version = f"@{name.digest}" if name.digest else f":{name.tag}"
    return f"docker://{name.registry}/{name.repository}{version}"
