"""The objects of the kustomize base, and the few places in them that an admin sets."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

import brink
from brink.kube.kinds import Kind, Object

OPERATOR = "brink-operator"
AGENT = "brink-agent"
PULLER = "brink-agent-pull"
"""The DaemonSet that has nodes pull a new image of the agent."""


@dataclass(frozen=True)
class Settings:
    operator_image: str
    agent_image: str
    operator_flags: Sequence[str] = ()
    pull_secrets: Sequence[str] = ()
    service_type: str = "ClusterIP"
    service_annotations: Mapping[str, str] | None = None
    gateway_replicas: int | str = 2
    """The chart gives a template in place of a number."""


def shipped(name: str) -> Path:
    """Returns a folder of the repository, which a wheel carries too."""
    package = Path(brink.__file__).parent
    bundled = package / "_bundled" / name
    return bundled if bundled.is_dir() else package.parent / name


def sources(folder: Path | None = None) -> Iterator[Path]:
    """Yields the files that a kustomization lists, and those of the folders that it lists."""
    folder = folder or shipped("manifests")
    for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]:
        path = (folder / name).resolve()
        yield from sources(path) if path.is_dir() else [path]


def read(source: Path) -> list[Object]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [body for body in yaml.load_all(source.read_text(), loader) if body]


def base() -> list[Object]:
    """Returns the objects in the order to apply them in, so that nothing runs before it has its rights."""
    rank = {"Namespace": 0, "CustomResourceDefinition": 1, "Deployment": 3}
    objects = [body for source in sources() for body in read(source)]
    return sorted(objects, key=lambda body: rank.get(body["kind"], 2))


def configured(body: Object, settings: Settings) -> Object:
    if body["kind"] not in ("Deployment", "Service"):
        return body
    body = copy.deepcopy(body)
    if body["kind"] == "Service":
        body["spec"]["type"] = settings.service_type
        if settings.service_annotations:
            body["metadata"]["annotations"] = dict(settings.service_annotations)
        return body
    pod = body["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    container["image"] = settings.operator_image
    if settings.pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in settings.pull_secrets]
    if body["metadata"]["name"] == OPERATOR:
        # The kubelet expands $(NAME) in arguments, and reads $$ as $.
        container["args"] += [flag.replace("$", "$$") for flag in settings.operator_flags]
        (variable,) = (each for each in container["env"] if each["name"] == "AGENT_IMAGE")
        variable["value"] = settings.agent_image
    else:
        body["spec"]["replicas"] = settings.gateway_replicas
    return body


def kind_of(body: Object) -> Kind:
    word = body["kind"].lower()
    plural = f"{word[:-1]}ies" if word.endswith("y") else f"{word}es" if word.endswith("s") else f"{word}s"
    return Kind(body["apiVersion"], body["kind"], plural)


def title(body: Object) -> str:
    return f"{body['kind']}/{body['metadata']['name']}"
