"""Trainers outside the cluster, with the kubeconfigs that people have; and a cluster on IPv6."""

import datetime
import json
import ssl
import sys
import urllib.request

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from brink import BrinkError, Client, Unauthorized
from brink.dev import credentials
from brink.dev.ports import free_ports
from brink.dev.processes import Processes
from e2e.support.extra_node import SELECTOR, ExtraNode

pytestmark = pytest.mark.dev_cluster


@pytest.fixture
def kubeconfig_of(local, tmp_path):
    local.apply("SandboxPool", "tasks", density={"fixed": 0.01})
    local.wait("sbp/tasks", "Ready")

    def write(user):
        config = yaml.safe_load((local.folder / "kubeconfig").read_text())
        config["users"][0]["user"] = user
        (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return path

    return write


def owner(client):
    with client.pool("tasks").sandbox() as sandbox:
        assert sandbox.exec("true").exit_code == 0
        return sandbox.lease.owner


def certify(cluster, folder, user, group):
    """Returns the files of a client certificate, as a kubeconfig names them."""
    private, key, now = (
        cluster.folder / "control-plane",
        credentials.new_key(),
        datetime.datetime.now(datetime.UTC),
    )
    issuer = x509.load_pem_x509_certificate((private / "clients.crt").read_bytes()).subject
    subject = x509.Name.from_rfc4514_string(f"CN={user},O={group}")
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1)
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=1))
        .sign(
            serialization.load_pem_private_key((private / "clients.key").read_bytes(), None), hashes.SHA256()
        )
    )
    (folder / "crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    (folder / "key").write_bytes(credentials.pem(key))
    return {"client-certificate": str(folder / "crt"), "client-key": str(folder / "key")}


def test_a_client_certificate_leases_as_its_user_with_the_rights_of_its_groups(
    local, kubeconfig_of, tmp_path
):
    local.kubectl("create", "rolebinding", "trainers", "--clusterrole=brink-lease", "--group=trainers")
    with Client.from_kubeconfig(kubeconfig_of(certify(local, tmp_path, "ann", "trainers"))) as client:
        assert owner(client) == "ann"
    with (
        Client.from_kubeconfig(kubeconfig_of(certify(local, tmp_path, "bob", "visitors"))) as client,
        pytest.raises(Unauthorized, match="bob may not"),
    ):
        owner(client)

    found = json.loads(local.kubectl("-n", "brink-system", "get", "configmap/brink-gateway", "-o", "json"))[
        "data"
    ]
    tls = ssl.create_default_context(cadata=found["ca.crt"])
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{found['url']}/v1/token", b"", context=tls)
    (tmp_path / "crt").write_bytes(credentials.self_signed(key := credentials.new_key(), ["127.0.0.1"]))
    (tmp_path / "key").write_bytes(credentials.pem(key))
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with pytest.raises(OSError) as refused:  # noqa: PT011
        urllib.request.urlopen(f"{found['url']}/v1/token", b"", context=tls)
    assert not isinstance(refused.value, urllib.error.HTTPError)


def test_a_token_file_is_read_again(local, kubeconfig_of, tmp_path):
    def rotate_to(account):
        local.kubectl("create", "serviceaccount", account)
        local.kubectl(
            "create", "rolebinding", account, "--clusterrole=edit", f"--serviceaccount=default:{account}"
        )
        (tmp_path / "token").write_text(local.kubectl("create", "token", account) + "\n")

    rotate_to("before")
    with Client.from_kubeconfig(kubeconfig_of({"tokenFile": "token"})) as client:
        assert owner(client).endswith(":before")
        rotate_to("after")
        assert owner(client).endswith(":after")


def test_a_plugins_own_error_is_shown_at_the_start_and_at_a_renewal(local, kubeconfig_of, tmp_path):
    token = yaml.safe_load((local.folder / "kubeconfig").read_text())["users"][0]["user"]["token"]
    version = "client.authentication.k8s.io/v1"
    status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
    (answer := tmp_path / "answer").write_text(
        json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    )
    script = f"cat {answer} 2>/dev/null || {{ echo Your SSO session has expired >&2; exit 255; }}"
    kubeconfig = kubeconfig_of({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}})
    with Client.from_kubeconfig(kubeconfig) as client:
        assert owner(client) == "admin"
        answer.unlink()
        with pytest.raises(Unauthorized, match="Your SSO session has expired"):
            owner(client)
    with pytest.raises(BrinkError, match="Your SSO session has expired"):
        Client.from_kubeconfig(kubeconfig)


def test_a_node_and_a_gateway_that_have_ipv6_addresses_serve_leases(local, tmp_path):
    port, metrics_port = free_ports(2)
    argv = [sys.executable, "-m", "brink_gateway", f"--listen=:{port}", f"--metrics-address=:{metrics_port}"]
    processes = Processes(tmp_path)
    processes.start("gateway", [*argv, f"--advertise=[::1]:{port}"], cwd=tmp_path, env=local.env, grace_s=10)
    try:
        with ExtraNode.joined(local, tmp_path / "state") as node:
            node.start(host="[::1]")
            local.apply("SandboxPool", "tasks", density={"fixed": 0.01}, nodeSelector=SELECTOR)
            local.wait("sbp/tasks", "Ready")
            processes.wait_until(
                lambda: f", [::1]:{port}." in processes.log("gateway").read_text(),
                name="gateway",
                timeout_s=120,
            )
            for host in ("[::1]", "127.0.0.1"):
                with Client.from_kubeconfig(
                    local.folder / "kubeconfig", url=f"https://{host}:{port}"
                ) as client:
                    assert owner(client) == "admin"
            assert "[::1]" in local.kubectl(
                "get", "sandboxnode", "extra", "-o", "jsonpath={.status.endpoint.url}"
            )
    finally:
        processes.stop("gateway")
