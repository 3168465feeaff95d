"""The little of the OCI image format that brink reads itself."""

import hashlib
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from brink.image_names import DIGEST
from brink.resources.model import Model

TAG = "image"
PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"

Digest = Annotated[str, Field(pattern=f"^{DIGEST}$")]


def architecture() -> str:
    """Returns this machine's architecture, as OCI spells it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


class Platform(Model):
    os: str = ""
    architecture: str = ""


class Descriptor(Model):
    media_type: str = ""
    digest: Digest
    size: int
    urls: list[str] | None = None
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Index(Model):
    schema_version: int = 2
    manifests: list[Descriptor] = []


class LayerList(Model):
    layers: list[Descriptor] | None = None


class Manifest(LayerList):
    schema_version: int = 2
    config: Descriptor


class Execution(BaseModel):
    model_config = ConfigDict(frozen=True)

    env: list[str] | None = Field(None, alias="Env")
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")
    working_dir: str | None = Field(None, alias="WorkingDir")
    user: str | None = Field(None, alias="User")


class Layers(BaseModel):
    diff_ids: list[Digest] | None = None
    """Of each layer once it is decompressed."""


class Config(Platform):
    config: Execution | None = None
    rootfs: Layers = Layers()


@dataclass(frozen=True)
class Layout:
    """A folder with one image."""

    folder: Path

    @property
    def blobs(self) -> Path:
        return self.folder / "blobs/sha256"

    def blob(self, digest: str) -> Path:
        return self.blobs / digest.removeprefix("sha256:")

    def manifest(self) -> Manifest:
        index = Index.model_validate_json((self.folder / "index.json").read_bytes())
        return Manifest.model_validate_json(self.blob(index.manifests[0].digest).read_bytes())

    def config(self) -> Config:
        return Config.model_validate_json(self.blob(self.manifest().config.digest).read_bytes())

    def select(self, layers: Sequence[Descriptor], diff_ids: Sequence[str]) -> None:
        """Has TAG name an image of just these layers."""
        config = self._add(_CONFIG, {"rootfs": {"type": "layers", "diff_ids": diff_ids}})
        manifest = self._add(_MANIFEST, Manifest(config=config, layers=list(layers)).wire())
        tagged = manifest.but(annotations={"org.opencontainers.image.ref.name": TAG})
        (self.folder / "index.json").write_text(json.dumps(Index(manifests=[tagged]).wire()))

    def _add(self, media_type: str, document: object) -> Descriptor:
        content = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.blob(digest).unlink(missing_ok=True)
        self.blob(digest).write_bytes(content)
        return Descriptor(media_type=media_type, digest=digest, size=len(content))
