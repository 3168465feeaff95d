"""Dockerfiles, from a folder to a sandbox, with the dev cluster's own registry."""

import asyncio
import json
import os

import pytest

from brink import BadInput, ImageError
from brink.dev.control_plane import LOOPBACK_FROM_LAB
from e2e.support.sdk import POOL, SharedPool
from tests.support.oci import small_image

pytestmark = pytest.mark.dev_cluster

STAGES = """\ufeffARG BASE
FROM $BASE AS first
RUN <<END
echo "made in $(cat /word)" >/made
END
FROM $BASE
SHELL ["/bin/sh", "-ec"]
COPY --from=first /made /made
COPY --from={other} /word /other
COPY . /task
RUN head -c 9 /dev/urandom >/once
WORKDIR /task
ENTRYPOINT ["/bin/env", "A=1"]
""".replace("\n", "\r\n")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("_local", id="Process"),
        pytest.param("_lab", id="Firecracker", marks=[pytest.mark.lab, pytest.mark.soak]),
    ],
)
def cluster(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def bases(cluster, registry):
    for word in ("base", "other"):
        registry.push(f"bases/{word}:v1", small_image(word))
    return f"{LOOPBACK_FROM_LAB if cluster.lab else '127.0.0.1'}:{registry.port}/bases"


@pytest.fixture(scope="module")
def shared(cluster, bases):
    sandbox = {"allowBuilds": True, "allowedImages": [f"{bases}/*"], "allowedSize": {"memory": "512Mi"}}
    with SharedPool.serving(cluster, guests=2, **sandbox) as shared:
        yield shared
        shared.assert_all_free()


@pytest.fixture
def pool(shared):
    with shared.client() as client:
        yield client.pool(POOL)


def folder_with(path, dockerfile, **files):
    path.mkdir(parents=True, exist_ok=True)
    for name, text in (files | {"Dockerfile": dockerfile}).items():
        (path / name).write_text(text)
    return path


def output_in(pool, image, script):
    with pool.sandbox(image=image, timeout=400) as sandbox:
        return sandbox.exec(script).stdout.decode().split("\n")[:-1]


async def test_many_requests_build_once_and_only_what_is_sent_counts(shared, bases, tmp_path):
    files = {"given": "given\n", "secret": "1", ".dockerignore": "secret\n.dockerignore\nDockerfile"}
    folder_with(tmp_path, STAGES.format(other=f"{bases}/other:v1"), **files)
    args, said = {"BASE": f"{bases}/base:v1"}, []
    async with shared.async_client() as client:
        pool = client.pool(POOL)
        (image,) = set(await asyncio.gather(*(pool.build(tmp_path, args=args) for _ in range(64))))
        async with pool.sandbox(image=image, timeout=400) as sandbox:
            assert (
                await sandbox.exec("cat /made /other *; ls -A")
            ).stdout == b"made in base\nothergiven\ngiven\n"
            assert sandbox.lease.provisions.entrypoint == ["/bin/env", "A=1"]

        (tmp_path / "secret").write_text("2")
        shared.cluster.kill("agent")
        assert (await pool.build(tmp_path, args=args, on_output=said.append), said) == (image, [])
        assert await pool.build(tmp_path, args=args, rebuild=True) != image


def test_tasks_share_their_opening_steps_whatever_a_later_step_does(pool, bases, tmp_path):
    opening = f"FROM {bases}/base:v1\nENV A=a\nRUN head -c 9 /dev/urandom | md5sum >/shared\nWORKDIR /w\n"
    first = pool.build(folder_with(tmp_path / "1", f"{opening}RUN cp /shared kept; echo spoilt >/shared"))
    second = pool.build(folder_with(tmp_path / "2", f"{opening}COPY own .\nRUN echo $A >>own", own="own\n"))
    (kept,) = output_in(pool, first, "cat kept")
    assert output_in(pool, second, "cat /shared own") == [kept, "own", "a"]


def test_what_a_step_leaves_running_ends_with_it(pool, bases, tmp_path):
    start = "RUN setsid sleep 777 >/dev/null 2>&1 & sleep 778 & sleep 1; pidof sleep >>/seen\n"
    look = "RUN sleep 3; pidof sleep >>/seen || echo none >>/seen\n"
    text = f"FROM {bases}/base:v1\n{start}{look}COPY Dockerfile /\n{start}{look}"
    seen = output_in(pool, pool.build(folder_with(tmp_path, text)), "cat /seen")
    assert ([len(each.split()) for each in seen[::2]], seen[1::2]) == ([2, 2], ["none", "none"])


@pytest.mark.parametrize("cluster", ["_local"], indirect=True)  # A microVM does not see its host's priority.
def test_a_builder_yields_its_cpus_to_rollouts_and_a_sandbox_does_not(pool, bases, tmp_path):
    niceness = "cut -d' ' -f19 /proc/self/stat"
    image = pool.build(folder_with(tmp_path, f"FROM {bases}/base:v1\nRUN {niceness} >/seen"))
    assert output_in(pool, image, f"cat /seen; {niceness}") == ["10", str(os.nice(0))]


def test_the_triggers_of_a_base_see_each_tasks_own_folder(pool, bases, registry, tmp_path):
    registry.push("bases/triggers:v1", small_image("base", docker=True, OnBuild=["COPY . /task"]))
    for word in ("one", "two"):
        folder = folder_with(
            tmp_path / word, f"FROM {bases}/triggers:v1\nRUN cp /task/own /word", own=f"{word}\n"
        )
        assert output_in(pool, pool.build(folder), "cat /word") == [word]


def test_a_step_has_no_login_and_no_way_to_the_registry(shared, pool, bases, tmp_path):
    (login,) = json.loads((shared.cluster.folder / "registry/login.json").read_text())["auths"].items()
    look = f"cat /proc/*/environ /proc/*/cmdline >/seen; wget http://{login[0]}/v2/ 2>>/seen; echo >>/seen"
    seen = "".join(
        output_in(pool, pool.build(folder_with(tmp_path, f"FROM {bases}/base:v1\nRUN {look}")), "cat /seen")
    )
    assert ("buildah" in seen, "connect to remote host" in seen, login[1]["auth"] in seen) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("dockerfile", "words"),
    [
        ("FROM {}/base:v1\nRUN echo earlier\nRUN echo $((6 * 7)); false", r"failed: RUN echo \$.*\n42\n"),
        ("FROM {}/base:v1\nCOPY absent /", "COPY absent.*no such file"),
        ("FROM {}/absent:v1", "absent:v1 cannot be pulled"),
        ("FROM registry.invalid/other", "Add it to the pool's sandbox.allowedImages"),
        ("RUN true", "requires a FROM"),
    ],
    ids=["step", "file", "base", "allowed", "syntax"],
)
def test_a_failure_names_its_step_and_has_its_output(pool, bases, tmp_path, dockerfile, words):
    with pytest.raises(ImageError, match=f"(?s){words}") as failure:
        pool.build(folder_with(tmp_path, dockerfile.format(bases)))
    assert "earlier" not in str(failure.value)


def test_a_folder_that_cannot_be_built_is_refused_before_anything_is_sent(pool, tmp_path):
    with pytest.raises(BadInput, match="dockerignore cannot be read"):
        pool.build(tmp_path)
    os.truncate(folder_with(tmp_path, "FROM scratch", large="") / "large", 5 << 30)
    with pytest.raises(BadInput, match="4 GiB"):
        pool.build(tmp_path)


def test_the_command_builds_a_whole_dataset_and_goes_on_past_a_failure(shared, pool, bases, tmp_path):
    folder_with(tmp_path / "a/environment", f"FROM {bases}/base:v1\nRUN false")
    folder_with(tmp_path / "b/environment", f"FROM {bases}/base:v1\nARG WORD\nRUN echo $WORD >/word")
    folder_with(tmp_path / "b/environment/material", "not for us")
    done = shared.cluster.brink("build", POOL, tmp_path, "--build-arg=WORD=a=b", "-o", "json")
    failed, built = json.loads(done.stdout)["builds"]
    assert (done.returncode, "[2/2]" in done.stderr, "RUN false" in failed["error"]) == (1, True, True)
    assert output_in(pool, built["image"], "cat /word") == ["a=b"]
