"""Whatever its layers hold, an image changes nothing outside its own tree."""

import stat
import tarfile
from pathlib import Path

import pytest

from brink.resources.sandbox import RuntimeName
from brink_agent.errors import LaunchFailed
from brink_agent.images import child
from tests.support.oci import ballast, entry, file, folder, hard_link, image, layer, symlink

PROCESS = RuntimeName.PROCESS


def escapes(outside):
    """Each is a list of layers, and the image's configuration."""
    climb = "../" * 30 + str(outside).lstrip("/")
    ours = ("tmp", "proc", "dev", "sys", ".brink", "bin", "etc", "app")
    files = ("etc/hosts", "etc/hostname", "etc/resolv.conf", "etc/passwd", "bin/sh", ".brink-image")
    return {
        "names": ([[file(f"{climb}/kept", "changed"), file(f"{outside}/new")]], {}),
        "links": ([[symlink("a", outside), symlink("b", climb)], [file("a/kept", "x"), file("b/new")]], {}),
        "one-layer": ([[symlink("a", outside), file("a/kept", "changed"), folder("a", 0o777)]], {}),
        "overwrite": ([[symlink("a", outside / "kept")], [file("a", "changed", mode=0o777)]], {}),
        "hard-link": ([[hard_link("a", f"{climb}/kept"), file("a", "changed")]], {}),
        "hard-link-by-link": ([[symlink("a", outside), hard_link("b", "a/kept")]], {}),
        "whiteouts": ([[symlink("a", outside)], [file("a/.wh.kept"), file("a/.wh..wh..opq")]], {}),
        "whiteout-of-the-parent": ([[file("word")], [file(".wh..."), file(f"{climb}/.wh.kept")]], {}),
        "root-removed": ([[file(".wh.."), file(".wh..."), symlink("..", outside), file("kept", "x")]], {}),
        "root-as-a-link": ([[symlink(".", outside)], [file("kept", "changed")]], {}),
        "root-as-the-last-link": ([[symlink(".", outside)]], {}),
        "our-folders": ([[symlink(name, outside) for name in ours]], {"WorkingDir": "/app/new"}),
        "our-files": ([[symlink(name, outside / "kept") for name in files]], {}),
        "workdir": ([[file("word")]], {"WorkingDir": f"{climb}/new", "User": "7"}),
    }


def state_of(outside):
    statuses = {path: path.lstat() for path in (outside, *outside.rglob("*"))}
    return {path: (it.st_mode, it.st_nlink, it.st_size, it.st_ctime_ns) for path, it in statuses.items()}


@pytest.mark.parametrize("base", [[], [[ballast("base")]]], ids=["alone", "on a shared layer"])
@pytest.mark.parametrize("way", escapes(Path("unused")))
async def test_nothing_outside_the_tree_changes(node, registry, tmp_path, way, base):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("mine")
    layers, config = escapes(outside)[way]
    reference = registry.push(f"escape:{way}", image(*(layer(*each) for each in base + layers), **config))
    before = state_of(outside)
    async with node() as images:
        try:
            async with images.using(reference, PROCESS) as found:
                assert stat.S_ISDIR(found.root.lstat().st_mode)
        except LaunchFailed as refusal:
            assert refusal.problem.reason == "ImageInvalid"  # noqa: PT017  # Either outcome is right.
    assert state_of(outside) == before


async def test_a_password_file_that_is_a_fifo_or_a_loop_is_not_opened(node, registry):
    odd = layer(entry("etc/passwd", tarfile.FIFOTYPE), symlink("etc/group", "group"), symlink("tmp", "tmp"))
    async with (
        node() as images,
        images.using(registry.push("odd:1", image(odd, User="5:6")), PROCESS) as found,
    ):
        assert found.user == (5, 6)
        assert (found.root / "tmp").lstat().st_mode == stat.S_IFDIR | 0o1777


async def test_folders_nested_without_end_are_refused_and_removed(node, registry, tmp_path):
    reference = registry.push("deep:1", image(layer(file("d/" * 1100 + "word"))))
    async with node() as images:
        with pytest.raises(LaunchFailed, match="nested more than 256 deep"):
            await images.fetch(reference, PROCESS)
    assert list(tmp_path.glob("images/trash/*")) == []


@pytest.mark.parametrize("filling", ['while :; do : >"$0/$((n += 1))"; done', "exec yes >/dev/null"])
async def test_a_program_is_stopped_while_it_makes_too_many_files_or_writes_too_much(tmp_path, filling):
    with pytest.raises(child.WroteTooMuch):
        await child.run("sh", "-c", filling, tmp_path, max_bytes=1 << 20, fills=tmp_path, max_files=200)


async def test_no_other_user_of_the_host_can_reach_a_setuid_program(node, registry, tmp_path):
    (tmp_path / "images").mkdir(mode=0o755)
    reference = registry.push("setuid:1", image(layer(file("su", mode=0o4755))))
    async with node() as images, images.using(reference, PROCESS) as found:
        assert (found.root / "su").stat().st_mode & stat.S_ISUID
        assert found.root.is_relative_to(tmp_path / "images")
        assert stat.S_IMODE((tmp_path / "images").stat().st_mode) == 0o700
