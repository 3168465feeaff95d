"""Makes an E2B sandbox: finds its template, takes a lease in the pool's queue, and has the node do the rest."""

import contextlib
import hashlib
import re
import secrets
import time

from aiohttp import web

from brink import image_names
from brink.api import routes as own_routes
from brink.api.failures import QueueFull
from brink.api.leases import Grant, LeaseRequest
from brink.api.parsing import parsed_fields
from brink.api.serving import encoded
from brink.e2b import routes
from brink.e2b.bodies import DEFAULT_TAG, NewSandbox, Opening, Template
from brink.e2b.errors import NotFound, Unsupported
from brink.errors import BadInput, CapacityTimeout, ImageError
from brink.resources.sandbox import RuntimeName, Sandbox
from brink.resources.units import seconds
from brink_gateway.common.connections import failure_in
from brink_gateway.e2b.nodes import Caller, json_of
from brink_gateway.leader.forwarder import Call, LeaderForwarder
from brink_gateway.leases.granter import LeaseGranter
from brink_gateway.leases.outcomes import LeaseName

_UNOPENED_SECONDS = 60
"""The lifetime of a lease whose node never hears the rest."""
_NAME_AND_TAG = re.compile(f"({routes.TEMPLATE_NAME})(?::({routes.TEMPLATE_NAME}))?")


class Creator:
    def __init__(self, leader: LeaderForwarder, granter: LeaseGranter) -> None:
        self._leader = leader
        self._granter = granter

    async def create(self, caller: Caller, asked: NewSandbox, idempotency_key: str | None) -> web.Response:
        _check(asked, Sandbox.model_validate(caller.pool.sandbox))
        template = (
            None if routes.SANDBOX_ID.fullmatch(asked.template) else await _template(caller, asked.template)
        )
        if not template:
            return await caller.about(
                "snapshots", await _snapshot(caller, asked.template), "POST", body=encoded(asked)
            )
        memory_mb = asked.memory_mb or template.memory_mb
        wanted = parsed_fields(
            LeaseRequest,
            image=template.image,
            vcpus=asked.cpu_count or template.cpu_count,
            memory=memory_mb and f"{memory_mb}Mi",
            labels={"api": "e2b"},
            timeout_seconds=caller.claims.wait_seconds,
            lifetime_seconds=_UNOPENED_SECONDS,
            detached=True,
        )
        name = hashlib.sha256((idempotency_key or secrets.token_hex()).encode(errors="replace")).hexdigest()[
            :20
        ]
        lease = (await self._lease(caller, f"e2b-{name}", wanted)).lease
        e2b_id = f"{lease.sandboxes[0]}-{routes.node_id(lease.nodes[0])}"
        return await caller.about(
            "leased", e2b_id, "PUT", body=encoded(Opening(asked=asked, template=template))
        )

    async def _lease(self, caller: Caller, name: str, wanted: LeaseRequest) -> Grant:
        pool, began = caller.pool, time.monotonic()

        async def serve(asked: LeaseRequest, retry: bool) -> web.Response:
            lease_name = LeaseName(pool.uid, caller.claims.name, name)
            return web.Response(body=await self._granter.grant(pool, lease_name, asked, retry))

        path = own_routes.LEASE.format(namespace=pool.namespace, pool=pool.name, lease=name)
        try:
            response = await self._leader.handle(pool.uid, Call("PUT", path, caller.key), wanted, serve)
            assert isinstance(response.body, bytes)
            if response.status != web.HTTPOk.status_code:
                raise failure_in(response.status, response.body)
        except CapacityTimeout as error:
            # What is refused without a wait can never fit, and a framework must not ask for it for ever.
            if not isinstance(error, QueueFull) and time.monotonic() - began < wanted.timeout_seconds / 2:
                raise BadInput(str(error)) from None
            raise
        return Grant.model_validate_json(response.body)


def _check(asked: NewSandbox, sandbox: Sandbox) -> None:
    asked.egress.narrowed()
    if asked.timeout > seconds(sandbox.max_lifetime):
        raise BadInput(
            f"timeout: the pool ends every sandbox after {sandbox.max_lifetime}, and {asked.timeout} s is longer."
            " Ask for less, or raise the pool's sandbox.maxLifetime."
        )
    if asked.auto_pause and sandbox.runtime is RuntimeName.PROCESS:
        raise Unsupported("pausing under the runtime Process", "Use a pool of Firecracker.")


async def _template(caller: Caller, text: str) -> Template | None:
    """A name stands for the pool's image, else for one of the caller's builds, else for an image that is allowed."""
    if text in (routes.BASE, f"{routes.BASE}:{DEFAULT_TAG}"):
        return Template(name=routes.BASE)
    with contextlib.suppress(ImageError):  # The pool makes no builds.
        if found := _NAME_AND_TAG.fullmatch(text):
            answer = await caller.about_template(found[1], "GET", f"/resolved/{found[2] or DEFAULT_TAG}")
            if built := json_of(answer):
                return Template.model_validate(built)
    with contextlib.suppress(ImageError):
        if image_names.is_valid(text):
            return Template(name=text, image=caller.pool.other_image(text))
    return None


async def _snapshot(caller: Caller, text: str) -> str:
    if routes.SANDBOX_ID.fullmatch(text):
        return text
    if named := [each for each in await caller.all_of("snapshots") if text in each["names"]]:
        return str(max(named, key=lambda each: each["startedAt"])["snapshotID"])
    raise NotFound(
        f"the template {text} was not found. Build it, or name an image that the sandbox.allowedImages of the"
        f" pool {caller.pool.key} match. `base` is the pool's own."
    )
