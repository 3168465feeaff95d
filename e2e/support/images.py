"""Both images, from `make images`, with nothing from a registry or GitHub: the base is bootstrapped, and
Firecracker and the kernel are the lab's."""

import contextlib
import shlex
import tempfile
from pathlib import Path

from brink.downloads import firecracker
from brink.downloads.kernels import fetch_guest_kernel
from brink.downloads.programs import fetch
from brink.tools import programs
from tests.support.buildah import BASE, ISOLATION, Buildah, run

CHECKOUT = Path(__file__).parents[2]
PREFIX, TAG, NEXT_TAG = "localhost", "lab", "next"
OPERATOR, AGENT, PAUSE = (f"{PREFIX}/{name}:{TAG}" for name in ("brink-operator", "brink-agent", "pause"))


class Images(Buildah):
    @classmethod
    @contextlib.contextmanager
    def built(cls):
        with cls.with_base() as images:
            images._build()
            yield images

    def save(self, image, file):
        self.buildah("push", image, f"docker-archive:{file}:{image}")

    def _build(self):
        if not self.has(PAUSE):
            self.from_file(PAUSE, fetch(programs.BUSYBOX), "/sleep", '--entrypoint=["/sleep", "inf"]')
        with tempfile.TemporaryDirectory() as vmm:
            for name, program in vars(firecracker.for_lab()).items():
                run("cp", program, Path(vmm, name))
            flags = [
                ISOLATION,
                f"--build-arg=BASE={BASE}",
                f"--build-context=firecracker={vmm}",
                f"--build-context=guest-kernel={fetch_guest_kernel().image.parent}",
            ]
            settings = {"BUILDER": shlex.join(self.argv), "BUILD_FLAGS": shlex.join(flags)}
            settings |= {"IMAGE_PREFIX": PREFIX, "TAG": TAG}
            run(
                "make", "--old-file=.venv/installed", "images", *map("=".join, settings.items()), cwd=CHECKOUT
            )
