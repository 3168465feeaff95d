"""Reaches a node: straight at its agent, or through the gateway where that fails."""

import math
import time
from dataclasses import dataclass

from brink.api.failures import Restarting, Unavailable
from brink.errors import SandboxLost
from brink.sdk.connection import Connection, Dropped, Refused, Request, Unconnected
from brink.sdk.endpoint import Endpoint, OutOfDescriptors, tls_context

RESTART_SECONDS = 300
"""How long an agent may be away from a node that is up. An upgrade has an image to pull."""

_CONNECT_SECONDS = 1.5
"""Long enough for one lost SYN."""
_RELAY_SECONDS = 600
_RELAY_SECONDS_IF_ONCE_REACHED = 10


class Node:
    """One node's endpoints, and what the client has learnt about reaching them."""

    def __init__(self, name: str, url: str, server_name: str, authority: str, gateway: Endpoint) -> None:
        self.name = name
        self.url = url
        self.endpoints: dict[tuple[str, bool], Endpoint] = {}
        self.unrenewed_since: float | None = None
        """When the first of the renewals that have failed in a row began."""
        self._server_name = server_name
        self._tls = tls_context(authority)
        self._gateway = gateway
        self._relay_until = 0.0
        self._once_reached = False
        self._refused_at = -math.inf

    def is_overdue(self, since: float, ttl_seconds: float) -> bool:
        """Says whether to give up on a node that has failed since then.

        A silent one gets a TTL; one that refuses is between two agents.
        """
        now = time.monotonic()
        restarting = now - self._refused_at <= ttl_seconds and now - since <= RESTART_SECONDS
        return now - since > ttl_seconds and not restarting

    def endpoint(self, url: str, is_quick: bool = False) -> Endpoint:
        """Returns where requests for one of this node's URLs go now."""
        if time.monotonic() < self._relay_until:
            return self._gateway
        return self.endpoints.get((url, is_quick)) or self.endpoints.setdefault(
            (url, is_quick), Endpoint(url, self._tls, self._server_name, _CONNECT_SECONDS)
        )

    async def open(self, url: str, request: Request) -> Connection:
        """Makes one attempt at a request, through the gateway if no connection to the node can be made."""
        endpoint = self.endpoint(url, request.is_quick and not request.may_have_arrived)
        try:
            answer = await endpoint.open(request)
        except OutOfDescriptors:
            raise
        except Restarting:
            self._refused_at = time.monotonic()
            raise
        except Unconnected as error:
            if endpoint is self._gateway:
                self._relay_until = 0
                raise
            refused = isinstance(error, Refused)
        else:
            self._once_reached |= endpoint is not self._gateway
            return answer
        # An agent that restarts cannot be reached either, so only the gateway's success shows that the way is barred.
        try:
            answer = await self._gateway.open(request)
        except (Dropped, Unavailable) as error:
            if refused or isinstance(error, Restarting):
                self._refused_at = time.monotonic()
            raise
        seconds = _RELAY_SECONDS_IF_ONCE_REACHED if self._once_reached else _RELAY_SECONDS
        self._relay_until = time.monotonic() + seconds
        return answer


@dataclass(slots=True, eq=False)
class SandboxHandle:
    id: str
    url: str
    token: str
    node: Node
    held: bool = True
    """Whether this client renews it, and releases it at the end. It holds none that is attached or detached."""
    loss: SandboxLost | None = None
    """Why the sandbox is gone, once that is known. Its type says whether it crashed."""
