"""A node's images: each is fetched once however many ask, and kept for as long as it is used."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from brink import image_names
from brink.api.holds import LayeredImage, image_key
from brink.errors import BadInput, BrinkError
from brink.image_names import Reference
from brink.logins import Logins
from brink.resources.sandbox import RuntimeName
from brink_agent.errors import LaunchFailed, failing_as, failure
from brink_agent.host.disk import Disk
from brink_agent.images.base import BUILD_FAILED, as_erofs, base_image
from brink_agent.images.builder import builder_image
from brink_agent.images.cache import Cache, CacheFull, Entry, kind_of, layers_kind_of
from brink_agent.images.image import Image, ImageFormat
from brink_agent.images.overlay import can_merge, merged
from brink_agent.images.pull import Pull, explained
from brink_agent.images.settings import ImageSettings
from brink_agent.images.source import Name, Source
from brink_agent.images.store import Store
from brink_agent.tasks import cancel_and_wait, uninterrupted

log = logging.getLogger(__name__)

_RESOLVE_SECONDS = 120
_RESOLVES_AT_ONCE = 8


class Images:
    """The images in one locked state directory. Callers use them through `of(namespace)`."""

    def __init__(
        self,
        folder: Path,
        store: Store,
        settings: ImageSettings,
        disk: Disk,
        formats: Mapping[RuntimeName, ImageFormat],
    ) -> None:
        self._store = store
        self._settings = settings
        self._disk = disk
        self._formats = formats
        self._cache = Cache(folder)
        self._can_share = False
        self._logins: Mapping[str, Logins] = {}
        self._own_images: dict[tuple[object, ImageFormat], Image] = {}
        self._pulls: dict[tuple[str, str], tuple[Name, asyncio.Task[None]]] = {}
        self._pulling = asyncio.Semaphore(settings.pulls_at_once)
        self._resolving = asyncio.Semaphore(_RESOLVES_AT_ONCE)
        self._cleaning = asyncio.Lock()
        self._cleanups: set[asyncio.Task[None]] = set()

    def of(self, namespace: str) -> "NamespaceImages":
        return NamespaceImages(self, namespace, self._formats)

    def use_logins(self, by_namespace: Mapping[str, Logins]) -> None:
        self._logins = dict(by_namespace)

    async def open(self) -> None:
        try:
            await uninterrupted(asyncio.to_thread(self._store.prune))
        except OSError as error:
            log.warning("Old files of the store cannot be removed: %s", error)
        max_bytes = self._settings.cache_bytes_on(self._disk.size_bytes())
        await uninterrupted(asyncio.to_thread(self._cache.load, max_bytes))
        with contextlib.suppress(CacheFull):  # The admin has lowered the bound under what is in use.
            self._cache.make_room(0)
        self._clean_up()

    async def close(self) -> None:
        await cancel_and_wait(*(task for _, task in self._pulls.values()))
        await asyncio.gather(*self._cleanups)

    async def resolve_for(self, namespace: str, text: str) -> LayeredImage:
        name, settings = self._locate(namespace, text)
        async with self._resolving, explained(name, settings, _RESOLVE_SECONDS):
            with self._scratch() as scratch:
                digest, architectures, layers = await Source(name, settings, scratch).resolve()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return LayeredImage(
            name=text,
            digest=digest,
            architectures=architectures,
            resolved_at=now,
            layers=list(map(image_key, layers)),
        )

    def ready_for(self, namespace: str, form: ImageFormat) -> list[str]:
        return [entry.digest for entry in self._cache.entries(kind_of(form, namespace))]

    def layers_for(self, namespace: str, form: ImageFormat) -> list[str]:
        entries = self._cache.entries(layers_kind_of(kind_of(form, namespace)))
        return [entry.last_layer for entry in entries if entry.last_layer]

    @contextlib.asynccontextmanager
    async def using_for(
        self, namespace: str, reference: str | None, form: ImageFormat, first: bool = False
    ) -> AsyncIterator[Image]:
        if reference is None or reference == image_names.BUILDER:
            yield await self._own(builder_image if reference else base_image, form)
            return
        name, settings = self._locate(namespace, reference)
        if not (digest := name.digest):
            raise failure("ImageInvalid", f"The image {name} names no digest. Resolve it first.")
        with self._cache.wanting(kind_of(form, namespace), digest):
            entry = await self._entry(namespace, name, settings, form, first)
            cache = self._cache
            yield Image(digest, cache.content(entry), cache.anchor(entry), entry.user, cache.lowers(entry))

    @contextlib.asynccontextmanager
    async def unpacked_for(self, namespace: str, reference: str) -> AsyncIterator[Path]:
        async with self.using_for(namespace, reference, ImageFormat.TREE) as image:
            if not image.lowers:
                yield image.root
                return
            with self._scratch() as scratch:
                (upper := scratch / "upper").mkdir()
                async with merged(upper, (image.root, *image.lowers), scratch) as root:
                    yield root

    def entrypoint_for(self, namespace: str, reference: str, form: ImageFormat) -> list[str] | None:
        entry = self._cache.peek(kind_of(form, namespace), image_names.digest_of(reference))
        return entry.entrypoint if entry else None

    async def manifest_for(self, namespace: str, text: str) -> bytes | None:
        async with self._resolving, self.transfer_for(namespace, text) as (source, _):
            return await source.manifest()

    @contextlib.asynccontextmanager
    async def transfer_for(self, namespace: str, text: str) -> AsyncIterator[tuple[Source, Path]]:
        name, settings = self._locate(namespace, text)
        with self._scratch() as scratch:
            async with explained(name, settings, settings.pull_seconds):
                yield Source(name, settings, scratch), scratch / "image"

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        try:
            with self._cache.scratch() as scratch:
                yield scratch
        finally:
            self._clean_up()

    def _locate(self, namespace: str, text: str) -> tuple[Name, ImageSettings]:
        """Returns where an image is, and how the namespace reaches it. The admin's login opens its builds alone."""
        name, settings = self._parse(text), self._settings
        if not (isinstance(name, Reference) and image_names.allowed(text, [image_names.BUILT])):
            return name, settings.of(namespace, self._logins.get(namespace) or Logins())
        if not (settings.build_registry and namespace):
            raise failure("ImageNotFound", f"The image {name} needs a cluster with brink's --build-registry.")
        registry, _, repository = f"{settings.build_registry}/{namespace}".partition("/")
        return replace(name, registry=registry, repository=repository), settings

    async def _entry(
        self, namespace: str, name: Name, settings: ImageSettings, form: ImageFormat, first: bool
    ) -> Entry:
        assert name.digest
        key = kind_of(form, namespace), name.digest

        async def pull_once() -> None:
            """Once begun it goes on though all give up, since they are likely to ask again."""
            try:
                async with contextlib.nullcontext() if first else self._pulling:
                    if self._cache.is_wanted(*key):
                        started = time.monotonic()
                        self._respect_reserve(name, form)
                        await Pull(
                            name, form, namespace, settings, self._cache, await self._shares(name)
                        ).run()
                        log.info("Fetched the image %s in %.1f s", name, time.monotonic() - started)
            except LaunchFailed as error:
                log.warning("%s", error)
                raise
            finally:
                del self._pulls[key]
                self._clean_up()

        while not (entry := self._cache.find(*key)):
            if key not in self._pulls:
                task = asyncio.create_task(pull_once())
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
                self._pulls[key] = name, task
            pulled_as, task = self._pulls[key]
            try:
                await asyncio.shield(task)
            except LaunchFailed:
                if pulled_as == name:  # Else the fault may lie with the other's repository.
                    raise
        return entry

    async def _shares(self, name: Name) -> bool:
        if not self._can_share:  # A disk that was full may have room again.
            async with explained(name, self._settings, _RESOLVE_SECONDS):
                with self._cache.scratch() as scratch:
                    self._can_share = await can_merge(scratch)
        return self._can_share

    def _respect_reserve(self, name: Name, form: ImageFormat) -> None:
        """Evicts unused images to keep the disk's reserve. Trees are exempt: their node may be anybody's laptop."""
        if form is not ImageFormat.TREE and (short_bytes := -self._disk.spare_bytes()) > 0:
            try:
                self._cache.shrink(short_bytes)
            except CacheFull:
                raise failure(
                    "ImageCacheFull",
                    f"The node's disk has no room for the image {name}. Lower sandbox.disk, or enlarge the disk.",
                ) from None
            self._clean_up()

    async def _own(self, make: Callable[[Store], Image], form: ImageFormat) -> Image:
        """Returns an image that the node makes from its own programs."""

        def build() -> Image:
            tree = make(self._store)
            return as_erofs(tree, self._store) if form is ImageFormat.EROFS else tree

        if (make, form) not in self._own_images:
            with failing_as("ImageFailed", BUILD_FAILED):
                self._own_images[make, form] = await uninterrupted(asyncio.to_thread(build))
        return self._own_images[make, form]

    def _parse(self, text: str) -> Name:
        if image_names.is_local(text) and not self._settings.local:
            raise failure("ImageInvalid", f"Only brink sweep takes a local image. Push {text} to a registry.")
        try:
            return image_names.parse(text)
        except BadInput as error:
            raise failure("ImageInvalid", str(error)) from None

    def _clean_up(self) -> None:
        """Empties the trash in the background, since removing a large tree takes seconds."""

        async def empty_trash() -> None:
            async with self._cleaning:
                try:
                    await uninterrupted(asyncio.to_thread(self._cache.empty_trash))
                except (BrinkError, OSError) as error:
                    log.warning("The remains of an image cannot be removed: %s", error)

        cleanup = asyncio.create_task(empty_trash())
        self._cleanups.add(cleanup)
        cleanup.add_done_callback(self._cleanups.discard)


@dataclass(frozen=True)
class NamespaceImages:
    """The node's images as one namespace sees them: it pulls with its own logins, and has only what it pulled.

    Its failures are LaunchFailed, with reasons that begin with Image.
    """

    _images: Images
    _namespace: str
    _formats: Mapping[RuntimeName, ImageFormat]

    async def resolve(self, name: str) -> LayeredImage:
        """Asks the registry for a tag's digest, each time."""
        return await self._images.resolve_for(self._namespace, name)

    def ready(self, runtime: RuntimeName) -> list[str]:
        """Returns the digests that a launch would not wait for, the most recently used first."""
        return self._images.ready_for(self._namespace, self._formats[runtime])

    def layers(self, runtime: RuntimeName) -> list[str]:
        """Returns the digests of the large layers that the node has, the most recently pulled for first."""
        return self._images.layers_for(self._namespace, self._formats[runtime])

    def using(
        self, reference: str | None, runtime: RuntimeName, first: bool = False
    ) -> AbstractAsyncContextManager[Image]:
        """Fetches an image by its digest, and keeps it during the block. None is the built-in base.

        To keep it after the block, make a hard link to its anchor. With `first`, which is for the pool's own
        image, a new pull waits for no other.
        """
        return self._images.using_for(self._namespace, reference, self._formats[runtime], first)

    def entrypoint(self, reference: str | None, runtime: RuntimeName) -> list[str] | None:
        """Returns the ENTRYPOINT of an image that is in use, if that is known."""
        return (
            self._images.entrypoint_for(self._namespace, reference, self._formats[runtime])
            if reference
            else []
        )

    async def manifest(self, name: str) -> bytes | None:
        """Returns the manifest that a name has in its registry, if it is there."""
        return await self._images.manifest_for(self._namespace, name)

    def transfer(self, name: str) -> AbstractAsyncContextManager[tuple[Source, Path]]:
        """Yields an image's place in its registry, and the path for a folder of it that lasts as long as the block."""
        return self._images.transfer_for(self._namespace, name)

    def unpacked(self, reference: str) -> AbstractAsyncContextManager[Path]:
        """Like `using`, but gives one tree, for reading the image's files on the host."""
        return self._images.unpacked_for(self._namespace, reference)

    async def fetch(self, reference: str, runtime: RuntimeName, first: bool = False) -> None:
        async with self.using(reference, runtime, first):
            pass
