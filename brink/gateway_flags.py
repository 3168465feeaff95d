"""By which names callers outside the cluster know the gateway. `brink install` passes these on to the operator."""

import argparse
from urllib.parse import urlsplit

from brink.flag_types import flag_type, host_name


def _is_https_url(text: str) -> bool:
    parts = urlsplit(text)
    return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0 and text.isascii()


_url = flag_type(
    "an https URL, such as https://brink.example:8443", _is_https_url, lambda text: text.rstrip("/")
)


def add_gateway_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how callers outside the cluster reach the gateway").add_argument
    add(
        "--gateway-url",
        type=_url,
        metavar="URL",
        help="the address that they are told (default: its Service)",
    )
    add(
        "--gateway-name",
        type=host_name,
        action="append",
        default=[],
        metavar="HOST",
        help="a further name or address for its certificate; may be repeated",
    )


def gateway_flags(args: argparse.Namespace) -> list[str]:
    url = [f"--gateway-url={args.gateway_url}"] if args.gateway_url else []
    return [*url, *(f"--gateway-name={name}" for name in args.gateway_name)]
