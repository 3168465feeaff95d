"""Getting an image out of a real registry or a layout, and the words for each way in which that fails."""

import dataclasses
import json
import os
import secrets
import socket
import tarfile
from pathlib import Path

import pytest

from brink.dev.ports import free_ports
from brink.logins import Logins
from brink.resources.sandbox import RuntimeName
from brink_agent.errors import LaunchFailed
from tests.support.oci import ELSEWHERE, HERE, file, image, index, layer
from tests.support.registry import PASSWORD, USER, running_registry

PROCESS = RuntimeName.PROCESS


def saying(word, compression="gzip", **options):
    return image(layer(file("word", word), compression=compression), **options)


async def word_of(images, name):
    async with images.using((await images.resolve(name)).reference, PROCESS) as found:
        return (found.root / "word").read_text()


async def refusal(work):
    with pytest.raises(LaunchFailed) as failure:
        await work
    return failure.value.problem


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
async def test_a_layer_may_have_any_compression(node, registry, compression):
    registry.push(f"packed:{compression}", saying("hello", compression))
    async with node() as images:
        assert await word_of(images, f"{registry.host}/packed:{compression}") == "hello"


@pytest.mark.parametrize("docker", [False, True])
async def test_an_index_resolves_to_its_own_digest_and_gives_this_platform(node, registry, docker):
    platforms = (saying("no", arch=ELSEWHERE, docker=docker), saying("yes", docker=docker))
    attestation = saying("no", arch="unknown", system="unknown", docker=docker)
    reference = registry.push(f"both:{docker}", both := index(*platforms, attestation, docker=docker))
    async with node() as images:
        resolved = await images.resolve(f"{registry.host}/both:{docker}")
        assert (resolved.reference, resolved.digest) == (reference, both.digest)
        assert resolved.architectures == ["amd64", "arm64"]
        assert await word_of(images, reference) == "yes"
        assert images.ready(PROCESS) == [both.digest]
        assert images.ready(RuntimeName.FIRECRACKER) == []


async def test_an_image_named_by_digest_stays_what_it_was_when_its_tag_moves(node, registry):
    old = registry.push("moving:latest", saying("old"))
    registry.push("moving:latest", saying("new"))
    async with node() as images:
        assert (await images.resolve(old)).architectures == [HERE]
        assert [await word_of(images, name) for name in (old, f"{registry.host}/moving")] == ["old", "new"]


async def test_a_mirror_stands_in_for_its_registry_and_the_registry_for_a_mirror(node, registry):
    down = f"127.0.0.1:{free_ports(1)[0]}"
    registry.push("copies/task:1", saying("mirrored"))
    registry.push("only-here:1", saying("original"))
    mirrors = (f"{down}={registry.host}/copies", f"{registry.host}={down}")
    async with node(mirrors=mirrors) as images:
        assert await word_of(images, f"{down}/task:1") == "mirrored"
        assert await word_of(images, f"{registry.host}/only-here:1") == "original"
        assert (await refusal(images.resolve(f"{registry.host}/nowhere"))).reason == "ImageNotFound"


async def test_no_pull_begins_within_the_disks_reserve(node, registry):
    async with node(reserve_bytes=1 << 60) as images:
        problem = await refusal(images.fetch(registry.push("full:1", saying("no")), RuntimeName.FIRECRACKER))
    assert (problem.reason, "disk has no room" in problem.message) == ("ImageCacheFull", True)


async def test_a_namespace_gets_nothing_by_anothers_login_or_from_what_another_has_pulled(
    all_namespaces, tmp_path
):
    with running_registry(password=True) as private:
        name = private.push("task:1", made := saying("private"))
        (secret := tmp_path / "secret").write_text(private.auth_file())
        settings = {"insecure_registries": [private.host], "auth_file": secret, "auth_namespaces": ["named"]}
        async with all_namespaces(**settings) as images:
            own = Logins.model_validate_json(private.auth_file())
            images.use_logins({"owner": own, "other": Logins(faults=["Its Secret is missing."])})
            for namespace in ("named", "owner"):
                assert await word_of(images.of(namespace), name) == "private"
            assert private.downloads(made.parts[-1]) == 2, "a layer's digest is no right to it either"
            for ask in (images.of("other").resolve(name), images.of("other").fetch(name, PROCESS)):
                problem = await refusal(ask)
                assert (problem.reason, "is missing" in problem.message) == ("ImageUnauthorized", True)
            assert images.of("other").ready(PROCESS) == []


async def test_credentials_are_read_at_each_pull_and_may_come_from_a_helper(node, tmp_path, monkeypatch):
    secret, helper = tmp_path / "secret", tmp_path / "docker-credential-tests"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with running_registry(password=True) as private:
        first, second = (private.push(f"task:{word}", saying(word)) for word in ("one", "two"))
        async with node(
            "a", insecure_registries=(private.host,), auth_file=secret, auth_namespaces=["a"]
        ) as images:
            assert (await refusal(images.resolve(first))).reason == "ImageUnauthorized"
            secret.write_text(private.auth_file("a guess"))
            problem = await refusal(images.fetch(first, PROCESS))
            assert problem.reason == "ImageUnauthorized"
            assert "a guess" not in problem.message
            secret.write_text(private.auth_file())
            assert await word_of(images, first) == "one"
            secret.write_text(json.dumps({"credHelpers": {private.host: "tests"}}))
            assert await word_of(images, second) == "two"


async def test_each_failure_has_its_reason_and_leaves_nothing(node, registry, tmp_path):
    good = layer(file("word", "good"))
    cases = {
        f"{registry.host}/absent@{good.digest}": "ImageNotFound",
        f"127.0.0.1:{free_ports(1)[0]}/task@{good.digest}": "ImageUnreachable",
        registry.push("bad:arch", image(good, arch=ELSEWHERE)): "ImageWrongPlatform",
        registry.push("bad:index", index(image(good, arch=ELSEWHERE))): "ImageWrongPlatform",
        registry.push("bad:tar", image(dataclasses.replace(good, content=b"no tar"))): "ImageInvalid",
        registry.push("bad:sum", image(dataclasses.replace(good, plain_digest=good.digest))): "ImageInvalid",
        registry.push("bad:user", image(good, User="nobody-here")): "ImageInvalid",
        registry.push("bad:workdir", image(good, WorkingDir="/word/below")): "ImageInvalid",
        f"{registry.host}/bad:user": "ImageInvalid",
        "--help": "ImageInvalid",
        f"{image(good).save(tmp_path / 'layout')}@{image(good).digest}": "ImageInvalid",
    }
    async with node() as images:
        problems = {name: await refusal(images.fetch(name, PROCESS)) for name in cases}
        assert {name: problem.reason for name, problem in problems.items()} == cases, problems
        assert images.ready(PROCESS) == []
        registry.push("bad:system", image(good, system="windows"))
        assert (await refusal(images.resolve(f"{registry.host}/bad:system"))).reason == "ImageWrongPlatform"
    assert [*tmp_path.glob("images/work/*"), *tmp_path.glob("images/trash/*")] == []


async def test_plain_http_needs_the_admins_consent(node, registry):
    reference = registry.push("plain:1", saying("plain"))
    async with node(insecure_registries=()) as images:
        assert "--insecure-registry" in (await refusal(images.resolve(reference))).message


async def test_a_private_authority_is_trusted_as_the_agents_pod_has_it(node, tmp_path, monkeypatch):
    with running_registry(tls=True) as private:
        reference = private.push("task:1", saying("trusted"))
        async with node() as images:
            assert "certificate" in (await refusal(images.resolve(reference))).message
            (tmp_path / "ca.crt").symlink_to(private.certificate)
            monkeypatch.setenv("SSL_CERT_DIR", f"/etc/ssl/certs:{tmp_path}")
            assert await word_of(images, reference) == "trusted"


async def test_a_registry_that_never_answers_costs_only_the_time_allowed(node):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with node(pull_seconds=0.5) as images:
            name = f"127.0.0.1:{silent.getsockname()[1]}/task@{saying('').digest}"
            assert "did not arrive in 0.5 s" in (await refusal(images.fetch(name, PROCESS))).message


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
async def test_an_image_that_unpacks_to_too_much_is_refused(node, registry, compression):
    reference = registry.push("huge:1", saying(bytes(8 << 20), compression))
    async with node(max_image_bytes=4 << 20) as images:
        assert (await refusal(images.fetch(reference, PROCESS))).reason == "ImageTooLarge"


async def test_brink_sweep_takes_layouts_and_archives_and_notices_a_change(node, tmp_path):
    layout, archive = tmp_path / "it's a layout", tmp_path / "image.tar"
    name = index(saying("no", arch=ELSEWHERE), saying("layout")).save(layout)
    saying("archive", "zstd").save(tmp_path / "other")
    with tarfile.open(archive, "w") as tar:
        tar.add(tmp_path / "other", ".")
    async with node(local=True) as images:
        assert await word_of(images, name) == "layout"
        assert await word_of(images, f"oci-archive:{archive}") == "archive"
        for absent in (f"oci:{layout}:v2", f"oci:{tmp_path}/none:v1", f"oci-archive:{tmp_path}/none"):
            assert (await refusal(images.resolve(absent))).reason == "ImageNotFound"
        reference = (await images.resolve(saying("before").save(layout))).reference
        saying("after").save(layout)
        assert "has changed" in (await refusal(images.fetch(reference, PROCESS))).message


async def test_a_layer_cannot_send_the_node_to_another_address(node, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        urls = {"urls": [f"http://127.0.0.1:{other.getsockname()[1]}/layer"]}
        name = image(foreign := dataclasses.replace(layer(file("word")), extra=urls)).save(
            tmp_path / "layout"
        )
        (tmp_path / "layout/blobs" / foreign.digest.replace(":", "/")).unlink()
        async with node(local=True, pull_seconds=60) as images:
            assert "outside its registry" in (await refusal(word_of(images, name))).message
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize(
    "config", [{"WorkingDir": "/a\0b"}, {"WorkingDir": "/" + "a" * 300}, {"Env": ["A=\0"]}]
)
async def test_a_setting_that_no_process_can_have_is_the_images_fault(node, registry, config):
    reference = registry.push("odd:1", saying("word", **config))
    async with node() as images:
        assert (await refusal(images.fetch(reference, PROCESS))).reason == "ImageInvalid"


async def test_a_registry_that_goes_silent_is_given_up(node):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reference = f"127.0.0.1:{silent.getsockname()[1]}/slow@sha256:{'0' * 64}"
        async with node(stall_seconds=0.5) as images:
            problem = await refusal(images.fetch(reference, PROCESS))
    assert (problem.reason, "stalled for 0.5 s" in problem.message) == ("ImageUnreachable", True)


async def test_the_pools_own_image_waits_for_no_other(node, registry):
    async with node(pulls_at_once=0) as images:
        await images.fetch(registry.push("own:1", saying("own")), PROCESS, first=True)
        assert len(images.ready(PROCESS)) == 1


async def test_a_pull_leaves_no_notes_in_the_machines_own_database_of_blobs(
    node, registry, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    made = image(layer(file("bin/sh", secrets.token_hex())))
    async with node() as images:
        await images.fetch(registry.push("unnoted:1", made), PROCESS)
    databases = [*Path("/var/lib/containers/cache").glob("*")] if os.geteuid() == 0 else []
    assert not any(made.parts[0].digest.encode() in each.read_bytes() for each in databases)
    assert not (tmp_path / "data").exists()
