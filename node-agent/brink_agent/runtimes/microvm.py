"""What a microVM boots, as Firecracker sees it. The names are the same in every jail."""

from collections.abc import Iterable

from brink.resources.sandbox import Sandbox
from brink.resources.units import MIB
from brink.tools import cpio
from brink.tools.kernels import Kernel
from brink_agent.network import devices
from brink_agent.vsock.programs import program, tools

KERNEL = "vmlinux"
INITRAMFS = "initramfs"
SCRATCH = "scratch.ext4"
CONFIG = "vm.json"
VSOCK = "vsock"

_MODULES = (
    "virtio_mmio",
    "virtio_balloon",
    "virtio_blk",
    "virtio_net",
    "vmw_vsock_virtio_transport",
    "erofs",
    "ext4",
    "overlay",
)
_OPTIONAL_MODULES = ("tun", "loop", "fuse")
# Without statistics: Firecracker 1.12 cannot read those of Linux 6.12.
_BALLOON = {"amount_mib": 0, "deflate_on_oom": True, "stats_polling_interval_s": 0}
# A reboot ends the VMM, and a panic reboots at once: so a dead guest is always a dead process.
_BOOT_ARGUMENTS = "console=ttyS0 quiet reboot=k panic=-1 pci=off cryptomgr.notests"
_BOOT_ARGUMENTS_OF = {
    # Firecracker's keyboard controller can only reset the machine, and probing it for more is slow.
    "x86_64": "i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd",
    # Firecracker adds an early console. Keeping it shows a failure that precedes the serial driver.
    "aarch64": "keep_bootcon",
}


def initramfs(kernel: Kernel) -> bytes:
    modules = kernel.modules_in_order((*_MODULES, *filter(kernel.has_module, _OPTIONAL_MODULES)))
    return cpio.archive(
        [
            cpio.character_device("dev/console", 5, 1),
            cpio.file("init", program("brinkd").read_bytes(), 0o755),
            *(cpio.file(f".brink/{tool.name}", tool.read_bytes(), 0o755) for tool in tools()),
            cpio.directory("modules"),
            *(cpio.file(f"modules/{n:02}-{name}.ko", content) for n, (name, content) in enumerate(modules)),
        ]
    )


def config(sandbox: Sandbox, image: Iterable[str], architecture: str, emulated: bool) -> dict[str, object]:
    """Returns the content of `--config-file`. The drives become /dev/vda, /dev/vdb and so on, in this order."""
    root, *lowers = (
        {"drive_id": f"image{number}", "path_on_host": name, "is_root_device": False, "is_read_only": True}
        for number, name in enumerate(image)
    )
    arguments = [_BOOT_ARGUMENTS, _BOOT_ARGUMENTS_OF[architecture], *devices.boot_arguments(sandbox.network)]
    arguments.append(f"BRINK_LAYERS={len(lowers)}")
    if emulated:  # QEMU 7.2 can leave garbage in the flags after cmpxchg16b, and an interrupt then panics.
        arguments.append("clearcpuid=cx16")
    if sandbox.overcommit:
        arguments.append("init_on_alloc=0")  # Else the balloon would touch each page that it gives back.
    return {
        "balloon": _BALLOON if sandbox.overcommit else None,
        "boot-source": {
            "kernel_image_path": KERNEL,
            "initrd_path": INITRAMFS,
            "boot_args": " ".join(arguments),
        },
        "machine-config": {
            "vcpu_count": sandbox.vcpus,
            "mem_size_mib": sandbox.memory_bytes // MIB,
            "track_dirty_pages": sandbox.snapshot,
        },
        "drives": [
            root,
            {
                "drive_id": "scratch",
                "path_on_host": SCRATCH,
                "is_root_device": False,
                "is_read_only": False,
                "rate_limiter": devices.disk_limiter(sandbox.disk_rate),
            },
            *lowers,
        ],
        "network-interfaces": devices.interfaces(sandbox.network),
        "vsock": {"guest_cid": 3, "uds_path": VSOCK},
    }
