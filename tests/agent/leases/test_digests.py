from brink.api.holds import LayeredImage
from brink_agent.leases.digests import TagDigests


def pin(name, second):
    return LayeredImage(
        name=name,
        digest=f"sha256:{second:064}",
        architectures=["amd64"],
        resolved_at=f"2026-01-01T00:00:0{second}Z",
    )


def test_the_next_agent_has_the_latest_pins_of_each_pool_within_the_bound(tmp_path):
    pins = TagDigests(tmp_path, most=3)
    for uid, image in [
        ("p", pin("a", 1)),
        ("p", pin("b", 2)),
        ("q", pin("b", 3)),
        ("p", pin("a", 4)),
        ("p", pin("c", 5)),
    ]:
        pins.keep(uid, image)
    (tmp_path / "pins/damaged").write_text("{")
    assert (TagDigests(tmp_path).of("p").pins, TagDigests(tmp_path).of("q").pins) == (
        [pin("a", 4), pin("c", 5)],
        [pin("b", 3)],
    )


def test_a_pin_is_proven_from_its_first_lease_until_its_digest_changes(tmp_path):
    pins, seen = TagDigests(tmp_path), []
    for image, proven in [
        (pin("a", 1), False),
        (pin("a", 1), True),
        (pin("a", 1), False),
        (pin("a", 2), False),
    ]:
        pins.keep("p", image, proven)
        seen.append(TagDigests(tmp_path).of("p").proven)
    assert seen == [[], ["a"], ["a"], []]
