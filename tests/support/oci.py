"""Builds OCI images byte by byte, so that a test decides all that is in them, and ready-made ones."""

import functools
import gzip
import hashlib
import io
import json
import random
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from brink.downloads.programs import fetch
from brink.tools import cache, programs
from brink_agent.images.oci import architecture
from hack.downloads import unpack_packages, unpack_system

HERE = architecture()
ELSEWHERE = "arm64" if HERE == "amd64" else "amd64"
MTIME = 1_700_000_000
_OCI = "application/vnd.oci.image"
_DOCKER = {
    f"{_OCI}.index.v1+json": "application/vnd.docker.distribution.manifest.list.v2+json",
    f"{_OCI}.manifest.v1+json": "application/vnd.docker.distribution.manifest.v2+json",
    f"{_OCI}.config.v1+json": "application/vnd.docker.container.image.v1+json",
    f"{_OCI}.layer.v1.tar+gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def entry(name, kind, content=b"", **attributes):
    """`attributes` are TarInfo's, such as mode, uid and pax_headers."""
    info = tarfile.TarInfo(name)
    for key, value in ({"type": kind, "size": len(content), "mtime": MTIME} | attributes).items():
        setattr(info, key, value)
    return info, content


def file(name, content=b"", **attributes):
    return entry(
        name, tarfile.REGTYPE, content.encode() if isinstance(content, str) else content, **attributes
    )


def ballast(name):
    """A file that makes its layer large enough to be shared."""
    return file(f"ballast-{name}", random.Random(name).randbytes(1 << 20))


def folder(name, mode=0o755, **attributes):
    return entry(name, tarfile.DIRTYPE, mode=mode, **attributes)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Blob:
    """A layer, a configuration, a manifest or an index, with the blobs that it names."""

    media_type: str
    content: bytes = field(repr=False)
    parts: tuple = field(default=(), repr=False)
    plain_digest: str = ""
    extra: dict = field(default_factory=dict)

    @functools.cached_property
    def digest(self):
        return digest_of(self.content)

    @property
    def descriptor(self):
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.content), **self.extra}

    def walk(self):
        for part in self.parts:
            yield from part.walk()
        yield self

    def save(self, layout, tag="v1"):
        """Writes an OCI layout, and returns the name that `brink sweep` knows it by."""
        (layout / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for blob in self.walk():
            (layout / "blobs" / blob.digest.replace(":", "/")).write_bytes(blob.content)
        tagged = self.descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        tagged.pop("platform", None)
        (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
        (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return f"oci:{layout}:{tag}"


def layer(*entries, compression="gzip"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return _compressed(buffer.getvalue(), compression)


def _compressed(plain, compression):
    if compression == "zstd":
        content = subprocess.run(
            [fetch(programs.ZSTD), "-1"], input=plain, capture_output=True, check=True
        ).stdout
    else:
        content = gzip.compress(plain, 1, mtime=0) if compression else plain
    suffix = f"+{compression}" if compression else ""
    return Blob(f"{_OCI}.layer.v1.tar{suffix}", content, plain_digest=digest_of(plain))


def image(*layers, arch=HERE, system="linux", docker=False, **config):
    """`config` has the image's own spelling: Env, WorkingDir, User. `docker` gives Docker's media types."""
    spell = (lambda kind: _DOCKER[kind]) if docker else (lambda kind: kind)
    platform = {"architecture": arch, "os": system}
    rootfs = {"type": "layers", "diff_ids": [each.plain_digest for each in layers]}
    settings = Blob(spell(f"{_OCI}.config.v1+json"), _json(platform | {"config": config, "rootfs": rootfs}))
    kind = spell(f"{_OCI}.manifest.v1+json")
    manifest = {"schemaVersion": 2, "mediaType": kind, "config": settings.descriptor}
    manifest["layers"] = [each.descriptor | {"mediaType": spell(each.media_type)} for each in layers]
    return Blob(kind, _json(manifest), (settings, *layers), extra={"platform": platform})


def index(*images, docker=False):
    kind = f"{_OCI}.index.v1+json"
    kind = _DOCKER[kind] if docker else kind
    manifests = [each.descriptor for each in images]
    return Blob(kind, _json({"schemaVersion": 2, "mediaType": kind, "manifests": manifests}), images)


def _json(document):
    return json.dumps(document).encode()


def static_program(source):
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(["gcc", "-static", "-s", source, "-o", f"{work}/a"], check=True)
        return Path(work, "a").read_bytes()


def busybox_layer(compression="gzip"):
    applets = subprocess.check_output([fetch(programs.BUSYBOX), "--list"], text=True).split()
    return layer(
        folder("bin"),
        file("bin/busybox", fetch(programs.BUSYBOX).read_bytes(), mode=0o755),
        *(symlink(f"bin/{applet}", "busybox") for applet in applets if applet != "busybox"),
        compression=compression,
    )


def small_image(word, **options):
    """busybox, and `word` in /word. It converts in a fraction of a second."""
    return image(busybox_layer(), layer(file("word", word)), **options)


def debian_layer(*packages):
    """Debian's packages and all that they need, unpacked but not configured. The first call must be outside the lab."""
    unread = ("usr/share/doc", "usr/share/locale", "usr/share/man", "usr/share/info", "*/perl", "*/gconv")
    unread += ("*/lto1", "*lto-dump*", "*san.a", "*san.so*", "*/libperl*")

    def fill(entry_folder):
        unpack_system(tree := entry_folder / "tree", *packages)
        options = ["--owner=0", "--group=0", "--numeric-owner", *(f"--exclude={each}" for each in unread)]
        plain = subprocess.check_output(["tar", "-C", tree, *options, "-c", "."])
        subprocess.run(["rm", "-rf", tree], check=True)
        made = _compressed(plain, "zstd")
        (entry_folder / "layer").write_bytes(made.content)
        (entry_folder / "digest").write_text(made.plain_digest)

    name = f"layer-{hashlib.sha256(repr((packages, unread)).encode()).hexdigest()[:12]}"
    kept = cache.entry(name, f"making an image's layer of {', '.join(packages)}", fill)
    content, plain_digest = (kept / "layer").read_bytes(), (kept / "digest").read_text()
    return Blob(f"{_OCI}.layer.v1.tar+zstd", content, plain_digest=plain_digest)


def debian_image(**options):
    """With bash, Python, git and gcc, and the user `dev`, who owns /work."""
    accounts = layer(
        file("etc/passwd", "root:x:0:0::/root:/bin/bash\ndev:x:1000:1000::/work:/bin/bash\n"),
        file("etc/group", "root:x:0:\ndev:x:1000:\n"),
        folder("root", 0o700),
        folder("work", uid=1000, gid=1000),
    )
    return image(
        debian_layer("bash", "coreutils", "dash", "gcc", "git", "libc6-dev", "python3"), accounts, **options
    )


def e2b_image(*more_packages):
    """With what E2B's SDKs and Harbor count on, and BusyBox's tools. Its USER is `user`, as in E2B's own."""
    accounts = layer(
        file("etc/passwd", "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n"),
        file("etc/group", "root:x:0:\nuser:x:1000:\n"),
        folder("root", 0o700),
        folder("home/user", uid=1000, gid=1000),
    )
    system = debian_layer(
        "bash", "busybox", "coreutils", "dash", "findutils", "grep", "gzip", "procps", "tar", *more_packages
    )
    return image(system, accounts, User="user", WorkingDir="/home/user")


def musl_layer(source, scratch: Path):
    """Debian's musl, and the C `source` linked to it dynamically as /program. Not for the lab."""
    kept = cache.entry("musl", "downloading musl", lambda to: unpack_packages(to, "musl", "musl-dev"))
    (headers,), (libraries,) = kept.glob("usr/include/*-musl"), kept.glob("usr/lib/*-musl")
    (library,) = (path for path in kept.rglob("libc.so") if not path.is_symlink())
    flags = ["-nostdinc", "-nostdlib", "-isystem", headers, "-Wl,--dynamic-linker=/lib/ld-musl.so.1"]
    objects = [
        libraries / "Scrt1.o",
        libraries / "crti.o",
        f"-L{library.parent}",
        "-lc",
        libraries / "crtn.o",
    ]
    argv = ["gcc", *flags, "-xc", "-", "-xnone", *objects, "-o", scratch / "program"]
    subprocess.run(argv, input=source, text=True, check=True)
    return layer(
        folder("lib"),
        file("lib/ld-musl.so.1", library.read_bytes(), mode=0o755),
        file("program", (scratch / "program").read_bytes(), mode=0o755),
    )
