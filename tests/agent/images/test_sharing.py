"""Images that begin with the same layers share them, and are still what they would be alone."""

import random
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from brink.api.holds import image_key
from brink.resources.sandbox import RuntimeName
from brink_agent.errors import LaunchFailed
from brink_agent.images import convert
from brink_agent.images.layers import MAX_SHARED
from brink_agent.images.settings import ImageSettings
from tests.support import guests
from tests.support.oci import ballast, busybox_layer, file, folder, hard_link, image, index, layer, symlink

PROCESS, FIRECRACKER = RuntimeName.PROCESS, RuntimeName.FIRECRACKER
MIB = 1 << 20


def large(name, compression="gzip"):
    return layer(file("bin/sh"), ballast(name), compression=compression)


def task(registry, name, *bases):
    return registry.push(f"sharing:{name}", image(*bases, layer(file("word", name))))


def files_of(image):
    return [each.stat().st_ino for each in image.lowers]


@pytest.mark.parametrize("runtime", RuntimeName)
async def test_a_base_is_downloaded_and_stored_once_across_restarts(node, registry, runtime):
    base, found = large(runtime, "zstd"), []
    for word in ("one", "two"):
        async with node() as images, images.using(task(registry, word, base), runtime) as each:
            found.append(files_of(each))
    assert (found[0], len(found[0]), registry.downloads(base)) == (found[1], 1, 1)


async def test_a_layer_that_the_node_has_on_another_base_is_fetched_again(node, registry):
    common = large("common")
    async with node() as images:
        for name in ("left", "right"):
            async with images.unpacked(task(registry, name, large(name), common)) as root:
                sizes = {each.name: each.stat().st_size for each in root.glob("ballast-*")}
                assert sizes == {f"ballast-{name}": MIB, "ballast-common": MIB}


@pytest.mark.parametrize("runtime", RuntimeName)
async def test_a_base_stays_while_an_image_on_it_is_used_and_goes_with_the_last(
    node, registry, tmp_path, runtime
):
    base = large("evicted")
    first, second, other = (
        task(registry, "a", base),
        task(registry, "b", base),
        task(registry, "c", large("c")),
    )
    async with node(cache_bytes=3 * MIB // 2) as images:
        await images.fetch(first, runtime)
        async with images.using(second, runtime) as held:
            (tmp_path / "a-guests-link").hardlink_to(held.anchor)
        with pytest.raises(LaunchFailed, match="raise --image-cache"):
            await images.fetch(other, runtime)
        assert (len(images.ready(runtime)), held.lowers[0].exists()) == (2, True)
        (tmp_path / "a-guests-link").unlink()
        await images.fetch(other, runtime)
        assert (images.ready(runtime), held.lowers[0].exists()) == ([other.partition("@")[2]], False)


async def test_an_image_whose_base_is_damaged_is_fetched_again(node, registry):
    reference = task(registry, "damaged", large("damaged"))
    async with node() as images, images.using(reference, PROCESS) as found:
        found.lowers[0].with_name("entry.json").write_text("")
    async with node() as images:
        assert images.ready(PROCESS) == []
        async with images.unpacked(reference) as root:
            assert (root / "ballast-damaged").exists()


async def test_shared_layers_count_towards_an_images_size(node, registry):
    base = large("counted")
    async with node(max_image_bytes=3 * MIB // 2) as images:
        await images.fetch(task(registry, "small", base), PROCESS)
        with pytest.raises(LaunchFailed, match="raise --max-image-size"):
            await images.fetch(task(registry, "large", base, large("more")), PROCESS)


async def test_links_that_make_the_kernel_copy_a_shared_file_are_stopped_near_the_limit(
    node, registry, monkeypatch
):
    names = [f"name-{number}" for number in range(1000)]
    lower = layer(ballast("linked"), *(hard_link(name, "ballast-linked") for name in names))
    upper = layer(*(hard_link(f"{name}-again", name) for name in names))
    measure, measured = convert._measure, []
    monkeypatch.setattr(convert, "_measure", lambda *arguments: measured.append(1) or measure(*arguments))
    async with node(max_image_bytes=8 * MIB) as images:
        with pytest.raises(LaunchFailed, match="raise --max-image-size"):
            await images.fetch(registry.push("sharing:copies", image(lower, upper)), PROCESS)
    assert len(measured) == 1, "the second layer was unpacked to its end"


async def test_a_layer_is_not_taken_for_one_that_the_node_has_on_the_word_of_its_image(node, registry):
    base = large("true")
    async with node() as images:
        await images.fetch(task(registry, "true", base), PROCESS)
        with pytest.raises(LaunchFailed, match="cannot be used"):
            await images.fetch(
                task(registry, "false", replace(large("false"), plain_digest=base.plain_digest)), PROCESS
            )


async def test_a_node_names_the_layers_that_it_has_as_a_resolved_image_does(node, registry):
    base, own = large("named"), large("own")
    registry.push("sharing:index", index(image(base, layer(file("word")), own)))
    async with node() as images:
        await images.fetch(task(registry, "named", base), FIRECRACKER)
        resolved = await images.resolve(f"{registry.host}/sharing:index")
        assert resolved.layers == [image_key(base.digest), image_key(own.digest)]
        assert images.layers(FIRECRACKER) == [base.digest]


IN_A_MICROVM = pytest.param(guests.FIRECRACKER, marks=[pytest.mark.in_lab, pytest.mark.soak])


@pytest.mark.parametrize("setting", [guests.PROCESS, IN_A_MICROVM], ids=str)
async def test_an_image_of_more_large_layers_than_a_microvm_has_disks_has_them_all(setting, tmp_path):
    layers = [layer(ballast(str(n)), file("last", str(n)), compression=None) for n in range(MAX_SHARED + 1)]
    made, slot = image(busybox_layer(compression=None), *layers), guests.slot_on(guests.FIRST_CPU)
    sandbox = setting.sandbox(image=f"{made.save(tmp_path / 'layout')}@{made.digest}", snapshot=True)
    async with setting.tidy_manager(tmp_path / "state", images=ImageSettings(local=True)) as manager:
        guest = await manager.launch(sandbox, slot, guests.TESTS)
        if setting is guests.FIRECRACKER:  # A snapshot has every disk too.
            async with manager.freeze(guest) as snapshot:
                guest = await manager.launch_from(snapshot, slot, guests.TESTS)
        said = await guests.output(guest, "ls /ballast-* | wc -l; cat /last")
    assert said == f"{MAX_SHARED + 1}\n{MAX_SHARED}"


def random_layers(seed):
    """Each does a few things to a few names, and lists a parent only now and then."""
    rng, kinds, layers = random.Random(seed), {"d": "folder"}, [[folder("d", 0o1750, uid=3)]]
    for _ in range(6):
        layers.append(entries := [])
        for _ in range(8):
            parent = rng.choice([name for name, kind in kinds.items() if kind == "folder"])
            name, files = f"{parent}/{rng.choice('abc')}", [each for each in kinds if kinds[each] == "file"]
            kind = rng.choice(["folder", "folder", "file", "file", "link", "twin", "gone", "emptied"])
            twins = [each for each in files if not f"{each}/".startswith(f"{name}/")]
            if kind == "twin" and not twins:
                continue
            owner = {"mode": rng.choice([0o700, 0o2755]), "uid": rng.randrange(4), "gid": rng.randrange(4)}
            entries.append(
                {
                    "folder": folder(name, **owner),
                    "file": file(name, rng.randbytes(4), **owner),
                    "link": symlink(name, "/d"),
                    "twin": hard_link(name, rng.choice(twins or [""])),
                    "gone": file(f"{parent}/.wh.{Path(name).name}"),
                    "emptied": file(f"{parent}/.wh..wh..opq"),
                }[kind]
            )
            if kind != "folder" or kinds.get(name) != "folder":
                below = f"{parent}/" if kind == "emptied" else f"{name}/"
                kinds = {each: kinds[each] for each in kinds if not each.startswith(below) and each != name}
            if kind in ("folder", "file", "twin", "link"):
                kinds[name] = "file" if kind == "twin" else kind
    return layers


def listing(root):
    found = {}
    for path in (root / "d", *(root / "d").rglob("*")):
        it = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(it.st_mode) else path.is_symlink() and path.readlink()
        found[str(path.relative_to(root))] = it.st_mode, it.st_uid, it.st_gid, content
    return found


@pytest.mark.parametrize("seed", range(6))
async def test_layers_that_are_kept_apart_give_the_files_that_they_give_together(node, registry, seed):
    layers = random_layers(seed)
    together = registry.push(f"together:{seed}", image(*(layer(*each) for each in layers)))
    apart = registry.push(
        f"apart:{seed}", image(*(layer(*each, ballast("x"), compression=None) for each in layers))
    )
    async with node() as images, images.using(apart, PROCESS) as found:
        assert len(found.lowers) == len(layers)
        async with images.unpacked(together) as whole, images.unpacked(apart) as merged:
            assert listing(merged) == listing(whole)
