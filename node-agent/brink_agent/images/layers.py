"""Divides an image's layers into the groups that a node stores once, and the rest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from brink.errors import BadInput
from brink_agent.images.oci import Descriptor

MAX_SHARED = 10
"""Each is a disk of a microVM, and on x86 Firecracker has interrupts for 19 devices in all."""
_LARGE_BYTES = 1 << 20


@dataclass(frozen=True)
class LayerGroup:
    """Consecutive layers, which are unpacked together on those before them."""

    key: str
    """A digest of its content, and of all that lies below it."""
    layers: Sequence[Descriptor]
    diff_ids: Sequence[str]


def large_layers(layers: Sequence[Descriptor]) -> list[int]:
    """Returns the places of the layers that end a shared group."""
    return [index for index, layer in enumerate(layers) if layer.size >= _LARGE_BYTES][:MAX_SHARED]


def groups_of(layers: Sequence[Descriptor], diff_ids: Sequence[str], *, share: bool) -> list[LayerGroup]:
    """Returns the shared groups, the lowest first, and then the image's own, which may be empty.

    No cut depends on a later layer, so images that begin alike have the same first groups.
    """
    if len(layers) != len(diff_ids):
        raise BadInput("its manifest and its configuration list different layers")
    ends = [index + 1 for index in large_layers(layers)] if share else []
    groups, key = [], ""
    for start, end in zip([0, *ends], [*ends, len(layers)], strict=True):
        digests = [key, *(layer.digest for layer in layers[start:end]), *diff_ids[start:end]]
        key = f"sha256:{hashlib.sha256(' '.join(digests).encode()).hexdigest()}"
        groups.append(LayerGroup(key, layers[start:end], diff_ids[start:end]))
    return groups
