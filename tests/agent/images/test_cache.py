"""One conversion however many ask, within a bound, whatever is cancelled or killed."""

import asyncio
import contextlib
import os
import socket
import sys
import time
from pathlib import Path

import pytest

from brink.resources.sandbox import RuntimeName
from brink_agent.errors import LaunchFailed
from brink_agent.images.store import Store
from tests.support.guests import is_running, processes_naming, status
from tests.support.oci import ballast, file, image, layer
from tests.support.waiting import until

PROCESS, FIRECRACKER = RuntimeName.PROCESS, RuntimeName.FIRECRACKER
MIB = 1 << 20


def of_a_mebibyte(word):
    """It is small once compressed, so it shares nothing."""
    return image(layer(file("word", word), file("bin/sh", bytes(MIB))))


def digests(*names):
    return [name.partition("@")[2] for name in names]


@contextlib.asynccontextmanager
async def held_proxy(registry):
    """A way to the registry that holds each caller until it is opened."""
    opened, callers = asyncio.Event(), []

    async def carry(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        callers.append(writer)
        await opened.wait()
        onward_reader, onward_writer = await asyncio.open_connection("127.0.0.1", registry.port)
        await asyncio.gather(carry(reader, onward_writer), carry(onward_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", opened, callers


async def test_many_wait_for_one_conversion_and_a_cancelled_one_harms_none(node, registry):
    made = of_a_mebibyte("wanted")
    reference = registry.push("wanted:1", made)
    async with held_proxy(registry) as (host, opened, callers), node(insecure_registries=(host,)) as images:
        name = reference.replace(registry.host, host)
        first, *others = (asyncio.create_task(images.fetch(name, FIRECRACKER)) for _ in range(20))
        await until(lambda: callers)
        first.cancel()
        await asyncio.wait([first])
        opened.set()
        await asyncio.gather(*others)
        assert images.ready(FIRECRACKER) == [made.digest]
    assert registry.downloads(made.parts[0]) == 1


async def test_pulls_overlap_within_a_bound_and_one_that_nobody_awaits_never_begins(node, registry, tmp_path):
    reference = [registry.push(f"many:{n}", of_a_mebibyte(f"many {n}")) for n in range(4)]
    async with (
        held_proxy(registry) as (host, opened, callers),
        node(insecure_registries=(host,), pulls_at_once=2) as images,
    ):
        names = [name.replace(registry.host, host) for name in reference]
        *kept, dropped = (asyncio.create_task(images.fetch(name, PROCESS)) for name in names)
        await until(lambda: len(callers) >= 2)
        assert len(list(tmp_path.glob("images/work/*"))) == 2
        dropped.cancel()
        opened.set()
        await asyncio.gather(*kept)
        await until(lambda: not list(tmp_path.glob("images/work/*")))
        assert sorted(images.ready(PROCESS)) == sorted(digests(*reference[:3]))


async def test_a_wrong_name_for_a_digest_does_not_fail_the_right_one(node, registry):
    right = registry.push("right:1", of_a_mebibyte("right"))
    async with node() as images:
        fetches = (images.fetch(name, PROCESS) for name in (right.replace("right", "wrong"), right))
        wrong, outcome = await asyncio.gather(*fetches, return_exceptions=True)
    assert (wrong.problem.reason, outcome) == ("ImageNotFound", None)


@pytest.mark.parametrize("runtime", RuntimeName)
async def test_the_least_recently_used_goes_but_never_one_in_use(node, registry, tmp_path, runtime):
    a, b, c, d = (registry.push(f"lru:{word}", of_a_mebibyte(word)) for word in "abcd")
    async with node(cache_bytes=5 * MIB // 2) as images:
        for name in (a, b, a, c):
            await images.fetch(name, runtime)
        assert images.ready(runtime) == digests(c, a)
        async with images.using(a, runtime) as held:
            (tmp_path / "a-guests-link").hardlink_to(held.anchor)
        await images.fetch(c, runtime)

    async with node(cache_bytes=5 * MIB // 2) as images:
        async with images.using(b, runtime):
            with pytest.raises(LaunchFailed, match="raise --image-cache") as refusal:
                await images.fetch(d, runtime)
        assert refusal.value.problem.reason == "ImageCacheFull"
        assert images.ready(runtime) == digests(b, a)
        (tmp_path / "a-guests-link").unlink()
        await images.fetch(d, runtime)
        assert images.ready(runtime) == digests(d, b)
    on_disk = [path for path in tmp_path.glob("images/**/*") if path.is_file()]
    assert sum(path.stat().st_size for path in on_disk) <= 5 * MIB // 2


async def test_a_damaged_entry_or_a_tree_from_before_a_reboot_is_fetched_again(node, registry, tmp_path):
    reference = registry.push("damaged:1", of_a_mebibyte("whole"))
    async with node() as images:
        for runtime in RuntimeName:
            await images.fetch(reference, runtime)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for record in tmp_path.glob("images/v1/*/entry.json"):
        record.write_text(record.read_text().replace(boot, "another"))
    async with node() as images:
        assert (images.ready(PROCESS), images.ready(FIRECRACKER)) == ([], digests(reference))
        async with images.using(reference, PROCESS) as found:
            assert (found.root / "word").read_text() == "whole"


KILLED_AT_A_RENAME = """
import asyncio, os, signal, sys
from pathlib import Path
from brink.resources.sandbox import RuntimeName
from brink_agent.host.disk import Disk
from brink_agent.images.images import Images
from brink_agent.images.settings import ImageSettings
from brink_agent.images.store import Store
from brink_agent.runtimes.table import IMAGE_FORMATS

folder, host, *names = sys.argv[1:]

async def fetch():
    settings = ImageSettings(insecure_registries=(host,), cache_bytes=3 << 19)
    store, disk = Store(Path(folder, "store")), Disk(Path(folder))
    images = Images(Path(folder, "images"), store, settings, disk, IMAGE_FORMATS)
    await images.open()
    for name in names:
        await images.of("").fetch(name, RuntimeName.PROCESS)

for line in sys.stdin:
    left = int(line)
    def count(event, _):
        global left
        if event == "os.rename" and (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    if not (pid := os.fork()):
        sys.addaudithook(count)
        asyncio.run(fetch())
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@contextlib.asynccontextmanager
async def killed_agents(tmp_path, host, *names):
    """Each line that it is sent starts an agent, which is killed before so many renames."""
    pipe = asyncio.subprocess.PIPE
    argv = (sys.executable, "-c", KILLED_AT_A_RENAME, tmp_path, host, *names)
    agents = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe)
    try:
        yield agents
    finally:
        await agents.communicate(b"")


@pytest.mark.slow
async def test_an_agent_may_be_killed_before_any_step_that_changes_the_cache(node, registry, tmp_path):
    layers = {word: layer(file("word", word), file("bin/sh"), ballast(word)) for word in ("first", "second")}
    words = {registry.push(f"killed:{word}", image(each)): word for word, each in layers.items()}
    async with killed_agents(tmp_path, registry.host, *words) as agents:
        for step in range(1, 100):
            agents.stdin.write(b"%d\n" % step)
            exit_code = int(await agents.stdout.readline())
            async with node(insecure_registries=()) as images:
                for name, word in words.items():
                    if digests(name)[0] in images.ready(PROCESS):
                        async with images.unpacked(name) as root:
                            assert (root / "word").read_text() == word
                            assert (root / ".brink-image").exists()
            assert [*tmp_path.glob("images/work/*"), *tmp_path.glob("images/trash/*")] == []
            if exit_code == 0:
                break
            assert exit_code == -9
            async with node(cache_bytes=0):
                pass
    assert 10 < step < 99


async def test_a_download_ends_with_its_agent(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        async with killed_agents(tmp_path, host, f"{host}/task@{of_a_mebibyte('').digest}") as agents:
            agents.stdin.write(b"-1\n")
            (skopeo,) = await until(lambda: processes_naming(f"docker://{host}"))
            silent.settimeout(120)
            # Its first call is for TLS, which it would give up by itself. Its second waits for ever.
            (await asyncio.to_thread(silent.accept))[0].close()
            with (await asyncio.to_thread(silent.accept))[0]:
                os.kill(int(status(skopeo)["PPid"]), 9)
                await until(lambda: not is_running(skopeo))


def test_the_store_drops_what_was_not_asked_for_in_a_week_unless_a_guest_holds_it(tmp_path):
    store = Store(tmp_path / "store")
    entries = {name: store.entry(name, lambda _: None) for name in ("old", "held", "asked-again", "unmarked")}
    for entry in entries.values():
        os.utime(store.anchor(entry), (0, time.time() - 8 * 86400))
    (tmp_path / "a-guests-link").hardlink_to(store.anchor(entries["held"]))
    store.entry("asked-again", lambda _: None)
    store.anchor(entries["unmarked"]).unlink()
    store.prune()
    assert [name for name, entry in entries.items() if not entry.exists()] == ["old"]
