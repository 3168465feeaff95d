"""The flags of `brink install` that become settings. They are checked here, not by a pod that crashes."""

import argparse
import re
from urllib.parse import urlsplit

from brink.flag_types import flag_type, host_name
from brink.host_flags import add_host_flags, host_flags
from brink.install.manifests import AGENT, OPERATOR, Settings
from brink.pod_flags import add_pod_flags, pod_flags

_PREFIX = re.compile("[A-Za-z0-9][-A-Za-z0-9._]*(:[0-9]+)?(/[a-z0-9][-a-z0-9._]*)*")
_TAG = re.compile("[A-Za-z0-9_][-A-Za-z0-9._]{0,127}")


def _is_https_url(text: str) -> bool:
    parts = urlsplit(text)
    return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0 and text.isascii()


seconds = flag_type("a number of seconds, such as 300", str.isdecimal, int)
_prefix = flag_type("a registry and a path, such as registry.example/team", _PREFIX.fullmatch)
_tag = flag_type("a tag, such as 0.1.0", _TAG.fullmatch)
_annotation = flag_type(
    "an annotation, such as example.com/scheme=internal", re.compile("[-./\\w]+=.*").fullmatch
)
_replicas = flag_type("a number from 1 to 64", lambda text: 1 <= int(text) <= 64, int)
_url = flag_type("an https URL, such as https://brink.example:8443", _is_https_url)


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"images: PREFIX/{OPERATOR}:TAG and PREFIX/{AGENT}:TAG").add_argument
    add("--image-prefix", required=True, type=_prefix, metavar="PREFIX", help="where you pushed both images")
    add("--tag", required=True, type=_tag, help="their tag")
    add = parser.add_argument_group("how callers outside the cluster reach the gateway").add_argument
    add("--gateway-url", type=_url, metavar="URL", help="the address that they are told")
    add(
        "--gateway-name",
        type=host_name,
        action="append",
        default=[],
        metavar="HOST",
        help="a further name or address for its certificate; may be repeated",
    )
    add(
        "--gateway-service-type",
        choices=("ClusterIP", "NodePort", "LoadBalancer"),
        default="ClusterIP",
        help="the type of its Service (default: %(default)s)",
    )
    add(
        "--gateway-service-annotation",
        type=_annotation,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an annotation of that Service, as a load balancer may need; may be repeated",
    )
    parser.add_argument(
        "--gateway-replicas",
        type=_replicas,
        default=Settings.gateway_replicas,
        metavar="N",
        help="how many gateways share the pools (default: %(default)s)",
    )
    add_pod_flags(parser)
    add_host_flags(parser)


def settings(args: argparse.Namespace) -> Settings:
    gateway = [f"--gateway-url={args.gateway_url}"] if args.gateway_url else []
    gateway += [f"--gateway-name={name}" for name in args.gateway_name]
    return Settings(
        operator_image=f"{args.image_prefix}/{OPERATOR}:{args.tag}",
        agent_image=f"{args.image_prefix}/{AGENT}:{args.tag}",
        operator_flags=[*gateway, *pod_flags(args), *host_flags(args)],
        pull_secrets=list(dict.fromkeys(args.image_pull_secret)),
        service_type=args.gateway_service_type,
        service_annotations=dict(each.split("=", 1) for each in args.gateway_service_annotation),
        gateway_replicas=args.gateway_replicas,
    )
