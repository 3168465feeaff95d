"""What images on one base cost a node: disk, and the time to each one's first sandbox."""

import random
import statistics
import subprocess
import time

from benchmarks.service.stage import ms
from brink.resources.sandbox import RuntimeName
from brink_agent.guests import open_manager
from tests.support.oci import busybox_layer, file, folder, image, layer

BASE_FILES, BASE_BYTES, OWN_FILES, OWN_BYTES = 10_000, 300 << 20, 50, 256 << 10
FEW, MANY = 10, 1000


def _layer(name, files, size_bytes):
    """Its files compress to about a half."""
    chance, each = random.Random(name), size_bytes // files // 2
    folders = [f"{name}/{number}" for number in range(files // 20)]
    contents = (file(f"{chance.choice(folders)}/{n}", chance.randbytes(each).hex()) for n in range(files))
    return layer(folder(name), *map(folder, folders), *contents)


def _disk_bytes(state_dir):
    return int(subprocess.check_output(["du", "-sB1", state_dir / "images/v1"]).split()[0])


def _disk_rows(runtime, disks):
    return [
        (
            f"{runtime}: disk for {count:,}",
            f"{size >> 20} MiB",
            f"{size / disks[1]:.2f} of one",
            "1.1" * (count == FEW),
        )
        for count, size in disks.items()
    ]


async def measure(stage):
    bases, registry = (busybox_layer(), _layer("base", BASE_FILES, BASE_BYTES)), stage.registry
    names = [
        registry.push(
            f"tasks:{n}", image(*bases, _layer(f"own-{n}", OWN_FILES, OWN_BYTES)), skip=bases if n else ()
        )
        for n in range(MANY)
    ]
    times, disks = [], {}
    async with stage.pool(guests=2, warm=0, allowed_images=[f"{registry.host}/*"]) as pool:
        for count, name in enumerate(names, 1):
            began = time.perf_counter()
            async with pool.sandbox(image=name.partition("@")[0], timeout=600) as sandbox:
                assert (
                    await sandbox.exec(["test", "-d", f"/own-{count - 1}", "-a", "-d", "/base"])
                ).exit_code == 0
                times.append(time.perf_counter() - began)
            if count in (1, FEW, MANY):
                disks[count] = _disk_bytes(stage.state_dir)
    early, late = statistics.median(times[1:FEW]), statistics.median(times[-FEW:])
    rows = [
        ("first sandbox of the first image", ms(times[0]), "", ""),
        ("of the next", ms(early), f"{early / times[0]:.3f} of that", "0.05"),
        (f"of the {MANY:,}th", ms(late), f"{late / times[0]:.3f} of that", ""),
        *_disk_rows("Process", disks),
    ]
    # Converting needs no KVM.
    state_dir, times, disks = stage.folder / "erofs", [], {}
    async with open_manager(state_dir, allow_process=False, images=registry.settings()) as manager:
        for count, name in enumerate(names[:FEW], 1):
            began = time.perf_counter()
            await manager.images.of("").fetch(name, RuntimeName.FIRECRACKER)
            times.append(time.perf_counter() - began)
            if count in (1, FEW):
                disks[count] = _disk_bytes(state_dir)
    following = statistics.median(times[1:])
    return [
        *rows,
        ("Firecracker: fetching the first image", ms(times[0]), "", ""),
        ("fetching the next", ms(following), f"{following / times[0]:.3f} of that", ""),
        *_disk_rows("Firecracker", disks),
    ]
