"""The flags of `brink install` that become settings. They are checked here, not by a pod that crashes."""

import argparse
import re

from brink.flag_types import flag_type
from brink.gateway_flags import add_gateway_flags, gateway_flags
from brink.host_flags import add_host_flags, host_flags
from brink.install.manifests import AGENT, OPERATOR, Settings
from brink.pod_flags import add_pod_flags, pod_flags

_PREFIX = re.compile("[A-Za-z0-9][-A-Za-z0-9._]*(:[0-9]+)?(/[a-z0-9][-a-z0-9._]*)*")
_TAG = re.compile("[A-Za-z0-9_][-A-Za-z0-9._]{0,127}")


seconds = flag_type("a number of seconds, such as 300", str.isdecimal, int)
_prefix = flag_type("a registry and a path, such as registry.example/team", _PREFIX.fullmatch)
_tag = flag_type("a tag, such as 0.1.0", _TAG.fullmatch)
_annotation = flag_type(
    "an annotation, such as example.com/scheme=internal", re.compile("[-./\\w]+=.*").fullmatch
)
_replicas = flag_type("a number from 1 to 64", lambda text: 1 <= int(text) <= 64, int)


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"images: PREFIX/{OPERATOR}:TAG and PREFIX/{AGENT}:TAG").add_argument
    add("--image-prefix", required=True, type=_prefix, metavar="PREFIX", help="where you pushed both images")
    add("--tag", required=True, type=_tag, help="their tag")
    add_gateway_flags(parser)
    add = parser.add_argument_group("the gateway's Service and replicas").add_argument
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
    return Settings(
        operator_image=f"{args.image_prefix}/{OPERATOR}:{args.tag}",
        agent_image=f"{args.image_prefix}/{AGENT}:{args.tag}",
        operator_flags=[*gateway_flags(args), *pod_flags(args), *host_flags(args)],
        pull_secrets=list(dict.fromkeys(args.image_pull_secret)),
        service_type=args.gateway_service_type,
        service_annotations=dict(each.split("=", 1) for each in args.gateway_service_annotation),
        gateway_replicas=args.gateway_replicas,
    )
