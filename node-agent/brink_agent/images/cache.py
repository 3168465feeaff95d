"""Images and the layers that they share, on disk and within a bound. The least recently used go first.

An entry comes and goes by one rename, so it is whole or absent whenever the agent is killed.
"""

import contextlib
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from brink.errors import BrinkError
from brink.resources.model import Model
from brink_agent.host.procfs import boot_id
from brink_agent.host.state_files import read_model
from brink_agent.images import rooted

LAYOUT = "v1"
CONTENT = "content"
_LAYERS = "layers-"
_RECORD = "entry.json"

_Key = tuple[str, str]
"""An entry's kind and digest."""


class CacheFull(BrinkError):
    """What is in use leaves no room."""


class Entry(Model):
    """The stored record of one cached image, or of a group of layers that images share."""

    version: Literal[1] = 1
    kind: str
    """From `kind_of` or `layers_kind_of`."""
    digest: str
    size_bytes: int
    user: tuple[int, int] = (0, 0)
    entrypoint: list[str] | None = None
    """An image from before this field has none, and is fetched again once it is not in use."""
    boot: str | None = None
    """Set if the content was not flushed to disk. It is then trusted only until the machine restarts."""
    lowers: list[str] = []
    """The groups of layers that an image lies on, the uppermost first. They stay for as long as it does."""
    last_layer: str | None = None
    """The digest in its registry of a group's last layer, which is large."""


def kind_of(form: str, namespace: str) -> str:
    """Returns the kind of a namespace's images in one ImageFormat.

    Namespaces share no entry, since knowing a digest is no right to its content.
    """
    return f"{form}.{namespace}" if namespace else form


def layers_kind_of(kind: str) -> str:
    """Returns the kind of the groups of layers under such images."""
    return _LAYERS + kind


class Cache:
    """The cache of one locked state directory. Only `load` and `empty_trash` may run in a thread."""

    def __init__(self, folder: Path) -> None:
        self._root = folder
        self._folder = folder / LAYOUT
        self._work = folder / "work"
        self._trash = folder / "trash"
        self._max_bytes = 0
        self._entries: dict[_Key, Entry] = {}
        """The least recently used is first."""
        self._wanted: Counter[_Key] = Counter()

    def load(self, max_bytes: int) -> None:
        self._max_bytes, found = max_bytes, []
        for folder in self._folder.glob("*"):
            entry = read_model(Entry, folder / _RECORD)
            if (
                entry
                and entry.boot in (None, boot_id())
                and self.content(entry).exists()
                and self._is_current(entry)
            ):
                found.append((folder.stat().st_mtime_ns, entry))
            else:
                self.discard(folder)
        self._entries = {_key(entry): entry for _, entry in sorted(found, key=lambda pair: pair[0])}
        for entry in list(self._entries.values()):
            if not all(key in self._entries for key in _lower_keys(entry)):
                self._evict(entry)
        for folder in self._work.glob("*"):
            self.discard(folder)

    def entries(self, kind: str) -> list[Entry]:
        """Returns the entries of one kind, the most recently used first."""
        return [entry for entry in reversed(self._entries.values()) if entry.kind == kind]

    def find(self, kind: str, digest: str) -> Entry | None:
        """Returns the entry if it is there, and counts that as a use."""
        if entry := self._entries.pop((kind, digest), None):
            try:
                for key in (*_lower_keys(entry), (kind, digest)):
                    os.utime(self._place(key))
            except FileNotFoundError:  # Somebody cleared the folder by hand.
                self.discard(self._place((kind, digest)))
                return None
            self._entries[kind, digest] = entry
        return entry

    def peek(self, kind: str, digest: str) -> Entry | None:
        return self._entries.get((kind, digest))

    def content(self, entry: Entry) -> Path:
        return self._place(_key(entry)) / CONTENT

    def lowers(self, entry: Entry) -> tuple[Path, ...]:
        return tuple(self._place(key) / CONTENT for key in _lower_keys(entry))

    def anchor(self, entry: Entry) -> Path:
        """Returns the file whose other hard links show that the entry is in use."""
        return self._place(_key(entry)) / (_RECORD if self.content(entry).is_dir() else CONTENT)

    @contextlib.contextmanager
    def wanting(self, kind: str, digest: str) -> Iterator[None]:
        """Keeps an entry, even one that is yet to come."""
        self._wanted[kind, digest] += 1
        try:
            yield
        finally:
            self._wanted -= Counter([(kind, digest)])

    def is_wanted(self, kind: str, digest: str) -> bool:
        return (kind, digest) in self._wanted

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields an empty folder, which is in the trash afterwards."""
        self._private(self._trash)  # Later the disk may be full.
        folder = self._private(self._work) / secrets.token_hex(8)
        folder.mkdir()
        try:
            yield folder
        finally:
            self.discard(folder)

    def add(self, entries: Mapping[Path, Entry]) -> None:
        """Takes each content out of a scratch folder, in order. Raises CacheFull, and then takes none."""
        new = {content: entry for content, entry in entries.items() if not self.find(*_key(entry))}
        self.make_room(sum(entry.size_bytes for entry in new.values()))
        for content, entry in new.items():
            with self.scratch() as staging:
                content.rename(staging / CONTENT)
                (staging / _RECORD).write_text(entry.model_dump_json(by_alias=True), encoding="utf-8")
                self._private(self._folder)
                staging.rename(self._place(_key(entry)))
            self._entries[_key(entry)] = entry

    def offer(self, content: Path, entry: Entry, *, is_valuable: bool) -> None:
        """Adds what no launch needs, if it can. Unless it `is_valuable`, it evicts nothing and is the first to go."""
        if is_valuable:
            with contextlib.suppress(CacheFull):
                self.add({content: entry})
        elif entry.size_bytes <= self._free_bytes() and _key(entry) not in self._entries:
            self.add({content: entry})
            os.utime(self._place(_key(entry)), (0, 0))
            self._entries = {_key(entry): entry} | self._entries

    def make_room(self, size_bytes: int) -> None:
        """Evicts until so much fits, or evicts nothing and raises CacheFull. Layers go with their last image."""
        if (excess := size_bytes - self._free_bytes()) <= 0:
            return
        images_on = Counter(key for entry in self._entries.values() for key in _lower_keys(entry))
        leaving: dict[_Key, Entry] = {}

        def may_go(key: _Key) -> bool:
            entry = self._entries.get(key)
            return bool(entry and not (key in leaving or images_on[key] or self._is_used(entry)))

        for key in filter(may_go, self._entries):
            images_on.subtract(lowers := _lower_keys(self._entries[key]))
            for each in (key, *filter(may_go, lowers)):
                leaving[each] = self._entries[each]
                excess -= leaving[each].size_bytes
            if excess <= 0:
                break
        else:
            raise CacheFull(f"it needs {size_bytes >> 20} MiB, and the images in use leave less")
        for entry in leaving.values():
            self._evict(entry)

    def shrink(self, by_bytes: int) -> None:
        """Evicts at least so much, or evicts nothing and raises CacheFull."""
        self.make_room(by_bytes + self._free_bytes())

    def discard(self, folder: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            folder.rename(self._private(self._trash) / secrets.token_hex(8))

    def empty_trash(self) -> None:
        for folder in self._trash.glob("*"):
            rooted.remove(folder)

    def _free_bytes(self) -> int:
        return self._max_bytes - sum(entry.size_bytes for entry in self._entries.values())

    def _evict(self, entry: Entry) -> None:
        self.discard(self._place(_key(entry)))
        del self._entries[_key(entry)]

    def _is_current(self, entry: Entry) -> bool:
        return bool(entry.last_layer) or entry.entrypoint is not None or self._is_used(entry)

    def _is_used(self, entry: Entry) -> bool:
        try:
            return self.is_wanted(*_key(entry)) or self.anchor(entry).stat().st_nlink > 1
        except FileNotFoundError:
            return False

    def _place(self, key: _Key) -> Path:
        kind, digest = key
        return self._folder / f"{kind}-{digest.removeprefix('sha256:')}"

    def _private(self, folder: Path) -> Path:
        """An image's setuid programs and devices would give any user who reached them the host."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._root.chmod(0o700)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder


def _key(entry: Entry) -> _Key:
    return entry.kind, entry.digest


def _lower_keys(entry: Entry) -> list[_Key]:
    return [(layers_kind_of(entry.kind), digest) for digest in entry.lowers]
