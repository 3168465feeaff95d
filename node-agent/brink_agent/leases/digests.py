"""The digests that the gateway has given to the tags of leases. It stores nothing, so nodes keep them for it."""

import hashlib
import logging
from pathlib import Path
from typing import Literal

from brink.api.holds import DigestList, LayeredImage
from brink.resources.model import Model
from brink_agent.host.state_files import read_model

log = logging.getLogger(__name__)

MAX_DIGESTS = 8192


class DigestRecord(Model):
    version: Literal[1] = 1
    pool_uid: str
    image: LayeredImage
    proven: bool = False


class TagDigests:
    """Keeps one file for each tag. The oldest go first, whichever pool they are of."""

    def __init__(self, state_dir: Path, most: int = MAX_DIGESTS) -> None:
        self._folder = state_dir / "pins"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._most = most
        found = [
            (path, entry) for path in self._folder.iterdir() if (entry := read_model(DigestRecord, path))
        ]
        self._entries = dict(sorted(found, key=lambda item: item[1].image.resolved_at))

    def of(self, pool_uid: str) -> DigestList:
        entries = [entry for entry in self._entries.values() if entry.pool_uid == pool_uid]
        return DigestList(
            pins=[entry.image for entry in entries],
            proven=[entry.image.name for entry in entries if entry.proven],
        )

    def keep(self, pool_uid: str, image: LayeredImage, proven: bool = False) -> None:
        path = self._folder / hashlib.sha256(f"{pool_uid} {image.name}".encode()).hexdigest()[:32]
        earlier = self._entries.pop(path, None)
        proven |= bool(earlier and earlier.proven and earlier.image.digest == image.digest)
        entry = self._entries[path] = DigestRecord(pool_uid=pool_uid, image=image, proven=proven)
        try:
            if entry != earlier:
                path.write_text(entry.model_dump_json(by_alias=True), encoding="utf-8")
            while len(self._entries) > self._most:
                del self._entries[oldest := next(iter(self._entries))]
                oldest.unlink(missing_ok=True)
        except OSError as error:
            log.warning("Cannot keep the digest of %s for a restart: %s", image.name, error)
