"""The size and the network that one lease asks for, in place of its pool's."""

from operator import attrgetter
from typing import Any

from brink.errors import BadInput
from brink.resources.egress import EgressAllowance
from brink.resources.network import Network
from brink.resources.sandbox import Sandbox, SandboxSize, amount


class SandboxOverrides(SandboxSize):
    """What a lease chose for each of its sandboxes. What is left out is the pool's."""

    network: Network | None = None
    """As in a pool's spec, and no wider than that."""

    @property
    def overrides(self) -> "SandboxOverrides | None":
        """These fields without those of a subclass, or None if it sets none of them."""
        if not any(_CHOICES(self)):
            return None
        return SandboxOverrides.model_validate(
            self.model_dump(include=set(SandboxOverrides.model_fields), exclude_none=True)
        )

    def applied_to(self, own: Sandbox, egress: EgressAllowance | None) -> Sandbox:
        """Returns what a pool with this sandbox gives the lease, or raises BadInput.

        `egress` is what the nodes allow. It is None while the pool has no node.
        """
        sandbox = own.but(**self._resized(own))
        if self.network:
            sandbox = sandbox.but(
                network=own.network.narrowed_to(self.network, (egress or EgressAllowance()).opened)
            )
        if egress and sandbox.network != own.network and (objection := egress.objection(sandbox.network)):
            raise BadInput("network: the node's admin does not allow {}. {}.".format(*objection))
        if broken := next((rule for rule in Sandbox.rules if not rule.holds(sandbox)), None):
            raise BadInput(broken.message)
        return sandbox

    def _resized(self, own: Sandbox) -> dict[str, Any]:
        allowed, changes = own.allowed_size or SandboxSize(), dict[str, Any]()
        for field in SandboxSize.model_fields:
            asked, usual = getattr(self, field), getattr(own, field)
            most = getattr(allowed, field) or usual
            if asked and amount(asked) > amount(most):
                raise BadInput(
                    f"{field}: the pool allows at most {most}, not {asked}."
                    f" Ask for less, or raise the pool's sandbox.allowedSize.{field}."
                )
            if asked and amount(asked) != amount(usual):
                changes |= {field: asked, "allowed_size": allowed}
        if "memory" in changes:  # No sweep has measured the working set of that size.
            changes["overcommit"] = None
        return changes


_CHOICES = attrgetter(*SandboxOverrides.model_fields)
