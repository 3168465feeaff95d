"""The tokens that open agents' APIs.

The operator keeps one key in a Secret, and Kubernetes RBAC decides who may read it. Each node has its own
token, derived from that key, and its agent is told only the token's digest. So an agent reads no Secret, and
what it learns from a caller opens no other node.
"""

import functools
import hashlib
import hmac

SECRET_NAME = "brink-access"
SECRET_FIELD = "key"


@functools.lru_cache(maxsize=4096)
def node_token(key: bytes, node: str) -> str:
    return hmac.new(key, node.encode(), "sha256").hexdigest()


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def node_server_name(node: str) -> str:
    """The name in a node's certificate. It is hashed, since a node's own name may be too long for one."""
    return f"{hashlib.sha256(node.encode()).hexdigest()[:32]}.node.brink.internal"
