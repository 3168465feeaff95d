"""Distributions' own programs, from a real registry; and a node whose agent is not root."""

import shutil
import subprocess
import sys

import pytest

from brink.resources.sandbox import RuntimeName
from brink_agent.guests import destroy_all
from tests.support import oci
from tests.support.guests import FIRST_CPU, PROCESS, TESTS, output, slot_on
from tests.support.lab import CHECKOUT, run_python, shared_lab
from tests.support.oci import file, image, layer

pytestmark = pytest.mark.slow

TASK = """
set -e
git init -q . 2>/dev/null
echo 'int main(void) { return __builtin_puts("42") < 0; }' >answer.c
git add answer.c && git -c user.name=dev -c user.email=dev@example commit -qm Answer
gcc answer.c
./a.out
python3 -Sc '
import _socket, posix, pwd  # All are built in, and so quick under emulation.
print(pwd.getpwuid(posix.getuid())[0], posix.getcwd(), _socket.gethostbyname(posix.uname()[1]))'
git log --format=%s
"""
ANSWERS = ["42", "dev /work 127.0.1.1", "Answer"]
ON_FIRECRACKER = """
import asyncio, shutil, sys, tempfile
from tests.support.guests import *

async def main(converted, name, task):
    with tempfile.TemporaryDirectory() as state:
        shutil.copytree(converted, Path(state, "images/v1"))
        async with FIRECRACKER.tidy_manager(Path(state)) as manager:
            sandbox = FIRECRACKER.sandbox(image=name, memory="256Mi")
            print(await output(await manager.launch(sandbox, slot_on(FIRST_CPU), TESTS), task))

asyncio.run(main(*sys.argv[1:]))
"""
ON_MUSL = """
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    char name[64];
    gethostname(name, sizeof name);
    printf("%s %d", getpwuid(getuid())->pw_name, gethostbyname(name)->h_addr[0]);
}
"""


@pytest.fixture(scope="module")
def debian(registry):
    return registry.push("debian:tools", oci.debian_image(User="dev", WorkingDir="/work"))


async def test_debians_python_git_and_gcc_work_and_the_next_agent_keeps_the_image(registry, debian, tmp_path):
    try:
        async with PROCESS.manager(tmp_path, images=registry.settings()) as manager:
            await manager.launch(PROCESS.sandbox(image=debian), slot_on(FIRST_CPU), TESTS)
        async with PROCESS.manager(tmp_path, images=registry.settings(cache_bytes=0)) as manager:
            (guest,) = await manager.recover()
            assert (await output(guest, TASK)).splitlines() == ANSWERS
            await manager.destroy(guest)
        async with PROCESS.manager(tmp_path, images=registry.settings(cache_bytes=0)) as manager:
            assert manager.images.of("").ready(PROCESS.runtime) == []
    finally:
        await destroy_all(tmp_path)


@pytest.mark.lab
@pytest.mark.soak
@pytest.mark.timeout(1200)
async def test_they_work_in_a_microvm_too(node, debian, pytestconfig):
    """Converted out here, since an image of this size takes minutes under emulation."""
    lab, _ = shared_lab(pytestconfig)
    async with node() as images, images.using(debian, RuntimeName.FIRECRACKER) as found:
        converted = lab.share / "converted"
        for each in (found.root, *found.lowers):
            shutil.copytree(each.parent, converted / each.parent.name)
    try:
        assert run_python(lab, "-c", ON_FIRECRACKER, converted, debian, TASK).splitlines() == ANSWERS
    finally:
        shutil.rmtree(converted)


async def test_a_program_for_musl_finds_its_user_and_its_host(registry, tmp_path):
    accounts = layer(file("etc/passwd", "app:x:9:9::/:/bin/sh\n"))
    name = registry.push("musl:1", image(oci.musl_layer(ON_MUSL, tmp_path), accounts, User="app"))
    async with PROCESS.tidy_manager(tmp_path / "state", images=registry.settings()) as manager:
        guest = await manager.launch(PROCESS.sandbox(image=name), slot_on(FIRST_CPU), TESTS)
        assert await output(guest, "/program") == "app 127"


def test_images_run_under_an_agent_that_is_not_root(tmp_path):
    """In a user namespace, where it has no capability and one id, yet can read this checkout."""
    tests = (
        "tests/agent/images/test_running.py",
        "-mnot lab",
        f"--basetemp={tmp_path}",
        "-pno:cacheprovider",
    )
    argv = ["unshare", "--map-user=4000", "--map-group=4000", sys.executable, "-m", "pytest", "-q", *tests]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
