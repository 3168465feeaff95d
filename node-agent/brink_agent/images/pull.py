"""Pulls one image from its source into the cache, and explains each failure."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from brink.errors import BadInput, ImageError
from brink_agent.errors import LaunchFailed, failure
from brink_agent.host.procfs import boot_id
from brink_agent.images import convert, oci
from brink_agent.images.cache import Cache, CacheFull, Entry, kind_of, layers_kind_of
from brink_agent.images.child import MAX_FILES, ProgramFailed, WroteTooMuch
from brink_agent.images.image import ImageFormat
from brink_agent.images.layers import LayerGroup, groups_of
from brink_agent.images.settings import ImageSettings
from brink_agent.images.source import Name, Source

_MAX_ENTRYPOINT_LENGTH = 65536  # Each lease carries it.
_MAX_STAND_INS = 1024


@dataclass
class Pull:
    """Downloads, unpacks and converts one image into a namespace's part of the cache.

    Layers are unpacked on the trees of those below them, for either runtime. So a node that runs EROFS files keeps
    the shared trees too while it has room, for the next image on the same base.
    """

    _name: Name
    _form: ImageFormat
    _namespace: str
    _settings: ImageSettings
    _cache: Cache
    _share: bool

    def __post_init__(self) -> None:
        self._kind = kind_of(self._form, self._namespace)
        self._trees_kind = layers_kind_of(kind_of(ImageFormat.TREE, self._namespace))
        self._new: dict[Path, Entry] = {}
        """What the image needs and the cache lacks, by its place in the scratch folder."""
        self._spare_trees: dict[Path, tuple[Entry, bool]] = {}
        """Those that only later pulls would use, and whether another image is known to share each."""

    async def run(self) -> None:
        """Raises LaunchFailed."""
        async with explained(self._name, self._settings, self._settings.pull_seconds):
            with self._cache.scratch() as scratch, contextlib.ExitStack() as kept:
                layout = oci.Layout(scratch / "layout")
                groups = await self._download(layout, kept)
                await self._convert(layout, groups, scratch)
                self._cache.add(self._new)
                for tree, (entry, is_shared) in self._spare_trees.items():
                    self._cache.offer(tree, entry, is_valuable=is_shared)

    async def _download(self, layout: oci.Layout, kept: contextlib.ExitStack) -> list[LayerGroup]:
        """Downloads the layers that no cached tree has, and keeps the groups that the cache has.

        Which layers the image has is not known yet. skopeo downloads none that it finds in place, so an empty file
        stands for each large layer of a cached tree. One that this image has on another base takes a second call.
        """
        source, empty = Source(self._name, self._settings, layout.folder.parent), layout.folder / "empty"
        layout.blobs.mkdir(parents=True)
        empty.touch()
        trees = self._cache.entries(self._trees_kind)[:_MAX_STAND_INS]
        stand_ins = {layout.blob(entry.last_layer) for entry in trees if entry.last_layer}
        for blob in stand_ins:
            blob.hardlink_to(empty)
        await source.download(layout)
        _check(self._name, layout)
        layers, diff_ids = layout.manifest().layers or [], layout.config().rootfs.diff_ids or []
        groups = groups_of(layers, diff_ids, share=self._share)
        for group in groups[:-1]:
            for kind in {self._trees_kind, layers_kind_of(self._kind)}:
                kept.enter_context(self._cache.wanting(kind, group.key))
        lacking = [group for group in groups[:-1] if not self._cache.find(self._trees_kind, group.key)]
        blobs = {layout.blob(layer.digest) for group in (*lacking, groups[-1]) for layer in group.layers}
        if needed := blobs & stand_ins:
            for blob in needed:
                blob.unlink()
            await source.download(layout)
            _check(self._name, layout)
        for blob in stand_ins - needed:
            blob.unlink(missing_ok=True)
        return groups

    async def _convert(self, layout: oci.Layout, groups: list[LayerGroup], scratch: Path) -> None:
        assert self._name.digest
        execution, room_bytes = layout.config().config or oci.Execution(), self._settings.max_image_bytes
        # Each tree is alone in its folder, because a whiteout of ".." makes umoci 0.4 remove the tree's parent.
        *trees, own_tree = (scratch / f"{number}/tree" for number in range(len(groups)))
        lowers: list[Path] = []
        for group, tree in zip(groups, trees, strict=False):
            if entry := self._cache.find(self._trees_kind, group.key):
                tree = self._cache.content(entry)
            else:
                size_bytes = await convert.unpack(layout, group, tree, lowers, room_bytes)
                entry = Entry(
                    kind=self._trees_kind,
                    digest=group.key,
                    size_bytes=size_bytes,
                    last_layer=group.layers[-1].digest,
                    boot=boot_id(),
                )
            await self._add_shared(entry, tree, scratch)
            lowers.insert(0, tree)
            room_bytes -= entry.size_bytes
        size_bytes = await convert.unpack(layout, groups[-1], own_tree, lowers, room_bytes)
        defaults, added_bytes = await convert.finish(own_tree, lowers, execution, scratch)
        entry = Entry(
            kind=self._kind,
            digest=self._name.digest,
            size_bytes=size_bytes + added_bytes,
            user=(defaults.uid, defaults.gid),
            entrypoint=execution.entrypoint or [],
            lowers=[group.key for group in reversed(groups[:-1])],
            boot=boot_id(),
        )
        await self._add(entry, own_tree, scratch)

    async def _add_shared(self, tree_entry: Entry, tree: Path, scratch: Path) -> None:
        kind = layers_kind_of(self._kind)
        if not (is_cached := bool(self._cache.find(kind, tree_entry.digest))):
            await self._add(tree_entry.but(kind=kind), tree, scratch)
        if self._form is ImageFormat.EROFS and tree.is_relative_to(scratch):
            self._spare_trees[tree] = tree_entry, is_cached

    async def _add(self, entry: Entry, tree: Path, scratch: Path) -> None:
        if self._form is ImageFormat.TREE:
            self._new[tree] = entry
            return
        file = scratch / f"{len(self._new)}.erofs"
        size_bytes = await convert.pack(tree, file, entry.digest, self._settings.max_image_bytes)
        self._new[file] = entry.but(size_bytes=size_bytes, boot=None)


@contextlib.asynccontextmanager
async def explained(name: Name, settings: ImageSettings, seconds: float) -> AsyncIterator[None]:
    """Bounds the time, and turns each failure into a LaunchFailed."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except (LaunchFailed, ImageError):
        raise
    except TimeoutError:
        raise failure(
            "ImageUnreachable",
            f"The image {name} did not arrive in {seconds:g} s. Check the registry, or give it a mirror.",
        ) from None
    except WroteTooMuch:
        raise failure(
            "ImageTooLarge",
            f"The image {name} unpacks to more than {settings.max_image_bytes >> 20} MiB or "
            f"{MAX_FILES:,} files. Make it smaller, or raise --max-image-size.",
        ) from None
    except CacheFull as error:
        raise failure(
            "ImageCacheFull",
            f"The node has no room for the image {name}: {error}. Use fewer at once, or raise --image-cache.",
        ) from None
    except Exception as error:  # An image is anybody's input, and must not end the agent.
        if isinstance(error, ProgramFailed | BadInput | ValueError) and "no space" not in str(error).lower():
            cause = (
                "its manifest or configuration is malformed" if isinstance(error, ValidationError) else error
            )
            raise failure(
                "ImageInvalid", f"The image {name} cannot be used: {cause}. Correct it, and build it again."
            ) from error
        raise failure(
            "ImageFailed",
            f"The image {name} cannot be prepared: {str(error).rstrip('.')}. Check the node and its disk space.",
        ) from error


def _check(name: Name, layout: oci.Layout) -> None:
    config = layout.config()
    if (config.os, config.architecture) != ("linux", oci.architecture()):
        raise failure(
            "ImageWrongPlatform",
            f"The image {name} is for {config.os[:20]}/{config.architecture[:20]}, and this node is "
            f"linux/{oci.architecture()}. Build it for this architecture, or select other nodes.",
        )
    if config.config and sum(map(len, config.config.entrypoint or ())) > _MAX_ENTRYPOINT_LENGTH:
        raise BadInput(f"its ENTRYPOINT has over {_MAX_ENTRYPOINT_LENGTH} characters")
    if not all(layout.blob(layer.digest).exists() for layer in layout.manifest().layers or ()):
        raise BadInput("it has a layer that is kept outside its registry")
