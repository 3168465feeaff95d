"""A real registry on loopback: Debian's docker-registry."""

import base64
import contextlib
import http.client
import json
import signal
import ssl
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from brink.dev import credentials
from brink.dev.ports import free_ports
from brink.downloads.programs import fetch
from brink.tools import programs
from brink_agent.images.settings import ImageSettings
from tests.support.waiting import eventually

USER, PASSWORD = "trainer", "open sesame"
_BCRYPT = "$2b$04$dIzDf9OTk8jotgl8FYSNHOen7covKd3ls94ciORQR8Z1RG1vy.oyO"


class Registry:
    def __init__(self, server, port, log, certificate=None, tokens=None):
        self.server, self._tokens = server, tokens
        self.port, self.host, self._log, self.certificate = port, f"127.0.0.1:{port}", log, certificate

    def settings(self, **changes):
        return ImageSettings(**{"insecure_registries": (self.host,)} | changes)

    def auth_file(self, password=PASSWORD):
        """The content of a dockerconfigjson Secret."""
        return json.dumps({"auths": {self.host: {"auth": _basic(password)}}})

    def push(self, name, image, skip=()):
        """Takes REPOSITORY:TAG and a Blob, and returns the whole name, with the digest. It has those to `skip`."""
        repository, _, tag = name.partition(":")
        for blob in image.walk():
            if blob.parts:
                version = tag if blob is image else blob.digest
                self._ask("PUT", f"/v2/{repository}/manifests/{version}", blob.content, blob.media_type)
            elif not any(blob is each for each in skip):
                upload = urlsplit(self._ask("POST", f"/v2/{repository}/blobs/uploads/")["Location"])
                self._ask("PUT", f"{upload.path}?{upload.query}&digest={blob.digest}", blob.content)
        return f"{self.host}/{name}@{image.digest}"

    def downloads(self, blob):
        """How often it has been fetched, by the registry's own log."""
        lines = self._log.read_text().splitlines()
        return sum('"GET /v2/' in line and f"/blobs/{blob.digest} " in line for line in lines)

    @contextlib.contextmanager
    def stalled(self):
        """It takes connections, and answers them after the block."""
        self.server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.send_signal(signal.SIGCONT)

    def _ask(self, method, path, body=None, kind="application/octet-stream"):
        if self.certificate:
            trust = ssl.create_default_context(cafile=self.certificate)
            connection = http.client.HTTPSConnection(self.host, timeout=120, context=trust)
        else:
            connection = http.client.HTTPConnection(self.host, timeout=120)
        with contextlib.closing(connection):
            login = f"Bearer {self._tokens.issue()}" if self._tokens else f"Basic {_basic()}"
            connection.request(method, path, body, {"Content-Type": kind, "Authorization": login})
            response = connection.getresponse()
            assert response.status < 300, response.read()
            return response.headers

    def answers(self):
        with contextlib.suppress(ConnectionError):
            return self._ask("GET", "/v2/")


def _basic(password=PASSWORD):
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


@contextlib.contextmanager
def running_registry(*, password=False, tls=False, tokens=None):
    with tempfile.TemporaryDirectory(prefix="brink-registry-") as name:
        folder, (port,) = Path(name), free_ports(1)
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": f"127.0.0.1:{port}"},
        }
        if password:
            (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
        if tokens:
            config["auth"] = {"token": tokens.settings(folder)}
        if certificate := folder / "ca.crt" if tls else None:
            certificate.write_bytes(credentials.self_signed(key := credentials.new_key(), ["127.0.0.1"]))
            (folder / "key").write_bytes(credentials.pem(key))
            config["http"]["tls"] = {"certificate": str(certificate), "key": str(folder / "key")}
        (folder / "config.yaml").write_text(json.dumps(config))
        argv = [fetch(programs.REGISTRY), "serve", folder / "config.yaml"]
        with (folder / "log").open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as server:
            try:
                registry = Registry(server, port, folder / "log", certificate, tokens)
                eventually(lambda: server.poll() is not None or registry.answers())
                assert server.poll() is None, (folder / "log").read_text()
                yield registry
            finally:
                server.kill()
