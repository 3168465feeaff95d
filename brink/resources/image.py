"""How a resource names an image, and what a name was resolved to.

Only an agent asks a registry for a tag's digest. A sweep calls its own node's. For a pool and for a lease,
`TagResolution` decides which node to ask, and the operator or the gateway only carries the question there.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from pydantic import Field

from brink.image_names import MAX_LENGTH, NAME, PATTERN, is_local, is_valid, with_digest
from brink.resources.meta import MAX_NAME_LENGTH, OBJECT_NAME, Problem
from brink.resources.model import Model, Rule

_IN_A_REGISTRY = f"self.matches('^{NAME}$') && !self.startsWith('oci:') && !self.startsWith('oci-archive:')"
_ADVICE = (
    "name an image as [REGISTRY/]REPOSITORY[:TAG][@sha256:DIGEST] with the repository in lower case, such as "
    "python:3.12; only brink sweep takes oci:FOLDER:TAG and oci-archive:FILE:TAG"
)


def _in_a_registry(text: str) -> bool:
    return not is_local(text) and bool(re.fullmatch(NAME, text))


ImageName = Annotated[str, Field(max_length=MAX_LENGTH), Rule(_IN_A_REGISTRY, _in_a_registry, _ADVICE)]
SweptImage = Annotated[
    str,
    Field(max_length=MAX_LENGTH),
    Rule(_IN_A_REGISTRY, lambda text: is_valid(text) if is_local(text) else _in_a_registry(text), _ADVICE),
]
"""The API server refuses a local image here. `brink sweep`, which reads the same manifest, takes one."""
ImagePattern = Annotated[
    str,
    Field(max_length=MAX_LENGTH),
    Rule(
        f"self.matches('^{PATTERN}$')",
        lambda text: re.fullmatch(PATTERN, text),
        "a pattern is an image's name in which * stands for any text, such as registry.example/tasks/*",
    ),
]


class SecretReference(Model):
    """A Secret in the same namespace."""

    name: Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=f"^{OBJECT_NAME}$")]
    """Its name."""


MAX_NODES_TRIED = 3
"""A node may fail at an image for reasons of its own, so another is asked, until this many have failed."""

_OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class ResolvedImage(Model):
    """What an image's name meant at one moment."""

    name: str
    """The name."""
    digest: str
    """What it named: an index, if the image is for several architectures."""
    architectures: list[str]
    """Those that it runs on, such as amd64 and arm64."""
    resolved_at: str
    """When the registry was asked."""

    @property
    def reference(self) -> str:
        return with_digest(self.name, self.digest)

    def runs_on(self, architecture: str) -> bool:
        """Says whether the image is for an architecture, named as a host names it, such as x86_64."""
        return _OCI_ARCHITECTURES.get(architecture, architecture) in self.architectures

    def platform_problem(self, architectures: Collection[str]) -> Problem | None:
        """Returns a problem if the image runs on none of the hosts' architectures.

        A tag does not keep such a digest, so that a new push mends it.
        """
        if any(map(self.runs_on, architectures)):
            return None
        return Problem(
            reason="ImageWrongPlatform",
            message=f"The image {self.name} is for {', '.join(self.architectures)}, and not for"
            f" {' or '.join(sorted(architectures))}. Build it for that too, or select other nodes.",
        )


R = TypeVar("R", bound=ResolvedImage)


@dataclass
class TagResolution(Generic[R]):
    """Has one node resolve a tag, and another for each that fails. The first digest counts."""

    answers: dict[str, R | Problem | None]
    """By the name of each node that was asked. None is no answer."""

    @property
    def image(self) -> R | None:
        return next((each for each in self.answers.values() if each and not isinstance(each, Problem)), None)

    @property
    def failure(self) -> tuple[str, Problem] | None:
        return next(((node, each) for node, each in self.answers.items() if isinstance(each, Problem)), None)

    def next_node(self, nodes: Iterable[str]) -> str | None:
        if self.image or len(self.answers) >= MAX_NODES_TRIED:
            return None
        return next((node for node in nodes if node not in self.answers), None)
