"""An image as its sandbox sees it, on each runtime."""

import dataclasses
import os
import struct
import tarfile

import pytest
import pytest_asyncio

from brink.downloads.programs import fetch
from brink.resources.sandbox import RuntimeName
from brink.tools import programs
from brink_agent.images.settings import ImageSettings
from brink_agent.vsock import Command, GuestConnection, files, shell
from tests.support import guests as support
from tests.support import oci
from tests.support.guests import FIRST_CPU, output, run, slot_on
from tests.support.oci import ballast, entry, file, hard_link, image, layer, symlink
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.asyncio(loop_scope="module")
shared = pytest_asyncio.fixture(scope="module", loop_scope="module")

NET_RAW = 1 << 13
CAPABILITY = struct.pack("<5I", 0x02000001, NET_RAW, 0, 0, 0)


def task_image():
    busybox = oci.busybox_layer(compression=None)
    binary = fetch(programs.BUSYBOX).read_bytes()
    capable = {"SCHILY.xattr.security.capability": CAPABILITY.decode(errors="surrogateescape")}
    lower = layer(
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\ndev:x:1000:100::/home/dev:/bin/sh\n"),
        file("etc/group", "users:x:100:\nwheel:x:10:dev\n"),
        *(file(f"data/{name}") for name in ("stays", "goes", "goes-early", "replaced/old")),
        file("secret", "root's", mode=0o600),
        file("owned", "dev's", uid=1000, gid=100, mode=0o600),
        hard_link("twin", "owned"),
        symlink("pointer", "/owned"),
        file("setuid", mode=0o4755),
        file("capable/cat", binary, mode=0o755, pax_headers=capable),
        entry("pipe", tarfile.FIFOTYPE),
        compression=None,
    )
    # Four disks under Firecracker, with a whiteout both in a shared layer and in the image's own.
    middle = layer(file("data/.wh.goes-early"), ballast("middle"))
    upper = layer(
        *(file("data/.wh.goes"), file("data/replaced/.wh..wh..opq"), file("data/replaced/new")),
        file("opt/tools/greet", '#!/bin/sh\necho "$GREETING"', mode=0o755),
        compression="zstd",
    )
    env = ["PATH=/opt/tools:/bin", "GREETING=hello, $USER"]
    return image(busybox, lower, middle, upper, Env=env, WorkingDir="/srv/app", User="dev")


def awkward_image():
    """No shell, no password file, and something else wherever brink needs a folder."""
    program = file("echo", fetch(programs.BUSYBOX).read_bytes(), mode=0o755)
    links = (
        symlink("tmp", "/var/nowhere"),
        symlink("proc", "/"),
        symlink("dev", "dev"),
        symlink("etc", "/proc"),
    )
    return image(layer(program, *links, file("sys"), file(".brink/brinkd"), compression=None), User="7:8")


@pytest.fixture(
    scope="module",
    params=[support.PROCESS, pytest.param(support.FIRECRACKER, marks=pytest.mark.in_lab)],
    ids=str,
)
def setting(request):
    return request.param


@pytest.fixture(scope="module")
def has_users():
    return os.geteuid() == 0


@shared
async def launch(setting, tmp_path_factory):
    async def launch(made, snapshot=True, **fields):
        name = f"{made.save(tmp_path_factory.mktemp('layout'))}@{made.digest}"
        return await manager.launch(
            setting.sandbox(image=name, snapshot=snapshot, **fields), slot_on(FIRST_CPU), support.TESTS
        )

    async with setting.tidy_manager(
        tmp_path_factory.mktemp("state"), images=ImageSettings(local=True)
    ) as manager:
        yield launch


@shared
async def guest(launch):
    return await launch(task_image(), setup=["echo $(greet) $(id -u) >from-setup"])


async def ask(guest, *commands):
    async with await GuestConnection.open(guest.address, guest.id, PATIENCE_S) as connection:
        results = [await connection.run(command) for command in commands]
    assert [result.exit_code for result in results] == [0] * len(results), results
    return [result.stdout.decode().strip() for result in results]


async def test_later_layers_remove_files_and_replace_folders(guest):
    found = await output(guest, "find /data -type f | sort")
    assert found.split() == ["/data/replaced/new", "/data/stays"]


async def test_links_modes_and_times_are_kept(guest):
    assert await output(guest, "[ /twin -ef /owned ] && [ -p /pipe ] && cat /pointer") == "dev's"
    assert await output(guest, "stat -c '%a %Y' /setuid") == f"4755 {oci.MTIME}"


async def test_owners_are_kept_and_count(guest, has_users):
    owners = await output(guest, "stat -c %u:%g /owned /secret /srv/app")
    assert owners.split() == ["1000:100", "0:0" if has_users else "1000:100", "1000:100"]
    assert ((await run(guest, "cat /secret")).exit_code != 0) == has_users
    assert await ask(guest, Command(["cat", "/secret", "/owned"], user=(0, 0))) == ["root'sdev's"]


async def test_a_file_capability_works_in_a_microvm_alone(setting, guest):
    result = await run(guest, "/capable/cat /proc/self/status | grep CapEff")
    granted = int(result.stdout.split()[1], 16) if result.stdout else 0
    assert granted == (NET_RAW if setting.runtime is RuntimeName.FIRECRACKER else 0)


async def test_commands_and_setup_have_the_images_variables_folder_and_user(guest, has_users):
    assert await ask(guest, Command(["greet"]), Command(["pwd"])) == ["hello, $USER", "/srv/app"]
    assert await output(guest, "echo $HOME $(id -u) $(id -g)") == "/home/dev 1000 100"
    assert not has_users or await output(guest, "id -G") == "100 10"
    assert await output(guest, "cat from-setup") == "hello, $USER 1000"


async def test_a_command_may_choose_otherwise(guest):
    commands = Command(["greet"], env={"GREETING": "mine"}), Command(["pwd"], cwd="..")
    assert await ask(guest, *commands) == ["mine", "/srv"]


async def test_shells_terminals_and_files_have_them_too(guest):
    script, content = "echo $(greet) $(pwd) $(id -u)", struct.pack("<I", 2) + b"hi" + bytes(4)
    *_, in_shell, in_terminal, _, written = await ask(
        guest,
        shell.open_shell("one"),
        shell.run_in_shell("one", script),
        shell.terminal(["sh", "-c", script], 24, 80),
        dataclasses.replace(files.write("upload", None), stdin=content),
        Command(["stat", "-c", "%u %s", "/srv/app/upload"]),
    )
    assert (in_shell, in_terminal, written) == (*["hello, $USER /srv/app 1000"] * 2, "1000 2")


async def test_a_shell_of_root_serves_though_the_images_user_is_another(guest):
    commands = shell.open_shell("two", user=(0, 0)), shell.run_in_shell("two", "cat /secret")
    assert await ask(guest, *commands, shell.close_shell("two")) == ["", "root's", ""]


async def test_a_timeout_ends_all_that_the_images_user_started(guest):
    script = "(setsid sh -c 'echo $$; exec sleep 999' &); sleep 999"
    async with await GuestConnection.open(guest.address, guest.id, PATIENCE_S) as connection:
        for seconds in (0.5, 5, 50):
            if pid := (await connection.run(Command(["sh", "-c", script], timeout_seconds=seconds))).stdout:
                break
    await output(guest, f"while [ -e /proc/{int(pid)} ]; do sleep 0.1; done")


async def test_the_hostname_resolves_and_nothing_of_the_host_is_open(guest):
    names = await output(guest, "cat /etc/hostname; hostname; grep -w $(hostname) /etc/hosts")
    assert names.splitlines() == [guest.id, guest.id, f"127.0.1.1 {guest.id}"]
    assert (await output(guest, "exec ls /proc/self/fd")).split() == ["0", "1", "2", "3"]
    await output(guest, "touch /dev/shm/mine /tmp/mine")


async def test_an_image_of_one_program_runs_lists_strings_and_shells(launch):
    guest = await launch(awkward_image(), snapshot=False)
    script = "echo $HOME >/tmp/word && read word </tmp/word && [ -e /proc/1 ] && echo $word $(id -u):$(id -g)"
    assert await ask(guest, Command(["/echo", "hi"]), files.read("/etc/hostname")) == ["hi", guest.id]
    assert await output(guest, script) == "/ 7:8"
    assert await ask(guest, shell.open_shell("one"), shell.run_in_shell("one", script)) == ["", "/ 7:8"]
