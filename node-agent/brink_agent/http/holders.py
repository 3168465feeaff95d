"""Who holds each of a worker's sandboxes, and which of their requests are under way."""

import asyncio
import hmac
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from brink.api.tokens import SandboxToken
from brink.errors import Unauthorized
from brink_agent.sessions.registry import SessionRegistry
from brink_agent.sessions.session import SandboxSession

HANG_UP_SECONDS = 2
"""How long the requests to a sandbox that has ended get to say so, before their connections are cut."""


class Connected(Protocol):
    @property
    def transport(self) -> asyncio.Transport | None: ...


@dataclass(slots=True)
class Holder:
    """The holder of one sandbox, as HTTP sees it."""

    session: SandboxSession
    token: str = ""
    """The one that was last verified, which spares the next request a signature."""
    requests: dict[int, Connected] = field(default_factory=dict)
    """Those under way."""

    def hang_up(self) -> None:
        for request in list(self.requests.values()):
            if request.transport:
                request.transport.abort()


class Holders:
    def __init__(self, sessions: SessionRegistry, token_key: bytes) -> None:
        self._sessions = sessions
        self._token_key = token_key
        self._holders: dict[str, Holder] = {}

    def authenticate(self, token: str, named: str) -> Holder:
        """Returns the holder of the token's sandbox, which must be the one that is `named`, if any is."""
        holder = self._holders.get(named)
        if holder and token and token.isascii() and hmac.compare_digest(holder.token, token):
            return holder
        sandbox_id = SandboxToken.verified(token, self._token_key).sandbox
        if named and named != sandbox_id:
            raise Unauthorized("This token opens another sandbox. Send the one that came with this sandbox.")
        (holder := self.of(sandbox_id)).token = token
        return holder

    def of(self, sandbox_id: str) -> Holder:
        """Is for a caller who has proved to hold the sandbox."""
        if sandbox_id not in self._holders:
            session = self._sessions.for_holder(sandbox_id)
            session.on_close.append(partial(self._forget, sandbox_id))
            self._holders[sandbox_id] = Holder(session)
        return self._holders[sandbox_id]

    def _forget(self, sandbox_id: str) -> None:
        # A caller that neither reads nor writes would keep its buffers for ever.
        if (holder := self._holders.pop(sandbox_id)).requests:
            asyncio.get_running_loop().call_later(HANG_UP_SECONDS, holder.hang_up)
