"""Of several link maps, each image takes its own."""

from dataclasses import replace
from pathlib import Path

import pytest

import machorewrite
from harness import apple, link, run_tool, write_order
from harness.bundles import flat, put
from machorewrite import RewriteError
from machorewrite.inputs.link_map import LinkMap
from machorewrite.symbols.maps import maps_by_image
from reordering import reorder

SOURCE = "int {0}_a(int x) {{ return x * {1}; }} int {0}_b(int x) {{ return x + 1; }} int main(void) {{ return 0; }}"


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Stripped images. Kit and Twin have one layout, and different names."""
    folder = tmp_path_factory.mktemp("images")
    for name, factor in (("App", "x * x"), ("Kit", "2"), ("Twin", "4"), ("Other", "x / 77")):
        kind = ["-dylib", "-install_name", "lib"] * (name != "App")
        flags = [*kind, "-map", folder / f"{name}.map", "-exported_symbol", "_main"]
        link(folder / name, {"main.c": SOURCE.format(name, factor)}, link_flags=flags)
        run_tool(apple("strip"), "-x", folder / name)
    return folder


def shared(folder: Path, images: list[str], *maps: str, **changes: str) -> dict[str, list[str]]:
    read = [replace(LinkMap.read(folder / f"{name}.map"), **changes) for name in maps]
    found = maps_by_image(read, {f"Contents/{name}": (folder / name).read_bytes for name in images})
    return {Path(path).name: [each.source for each in taken] for path, taken in found.items()}


def test_the_path_decides_between_images_of_one_layout(built: Path) -> None:
    assert shared(built, ["App", "Kit", "Twin"], "Twin", "App") == {"App": ["App.map"], "Kit": [], "Twin": ["Twin.map"]}


def test_the_layout_decides_for_a_renamed_image(built: Path) -> None:
    assert shared(built, ["App", "Kit"], "Kit", "App", binary="a.out") == {"App": ["App.map"], "Kit": ["Kit.map"]}
    with pytest.raises(RewriteError, match="alike"):
        shared(built, ["Kit", "Twin"], "Kit", binary="a.out")


@pytest.mark.parametrize(
    ("images", "maps", "changes"),
    [
        (["App", "Kit"], ["App", "Other"], {}),
        (["App"], ["App", "Kit"], {}),
        (["App", "Kit"], ["Kit"], {"arch": "x86_64"}),
        (["Kit", "Other"], ["Kit"], {"binary": "Other"}),
    ],
    ids=["no-such-image", "one-binary", "other-cpu", "stale-and-like-another"],
)
def test_a_map_of_no_image_is_refused(images: list[str], maps: list[str], changes: dict[str, str], built: Path) -> None:
    with pytest.raises(RewriteError, match=rf"{maps[-1]}\.map does not describe"):
        shared(built, images, *maps, **changes)


def test_a_moved_image_keeps_its_map_for_a_repeated_run(built: Path, tmp_path: Path) -> None:
    reorder(built / "Kit", ["_Kit_b", "_Kit_a"], tmp_path / "Kit", maps=[built / "Kit.map"])
    link_map = LinkMap.read(built / "Kit.map")
    files = {"App": (built / "App").read_bytes, "Kit": (tmp_path / "Kit").read_bytes}
    assert maps_by_image([link_map], files) == {"App": (), "Kit": (link_map,)}


def test_a_bundle_takes_a_map_for_each_image(built: Path, tmp_path: Path) -> None:
    app, images = flat(tmp_path / "App.app"), ["App", "Kit"]
    put(app / "App", (built / "App").read_bytes(), 0o755)
    put(flat(app / "Frameworks" / "Kit.framework") / "Kit", (built / "Kit").read_bytes(), 0o755)
    order = write_order(tmp_path, ["_App_b", "_App_a", "_Kit_b", "_Kit_a"])
    maps, stray = [built / "Kit.map", built / "App.map"], built / "Other.map"
    inspected = machorewrite.inspect(app, order=order, images=images, maps=maps)
    assert [piece["order"]["matched"] for piece in inspected["slices"]] == [2, 2]
    assert machorewrite.order(app, order, output=tmp_path / "o", images="Kit", maps=maps)["slices"][0]["functions"] == 2
    for binary in (app, app / "App"):
        with pytest.raises(RewriteError, match=r"Other\.map does not describe"):
            machorewrite.reorder(binary, order, maps=[maps[1], stray])
        with pytest.raises(RewriteError, match=r"Other\.map does not describe"):
            machorewrite.inspect(binary, maps=[maps[1], stray])
    result = machorewrite.reorder(app, order, images=images, maps=maps)
    assert [image["slices"][0]["reorder"]["matched"] for image in result["images"]] == [2, 2]
    assert not machorewrite.reorder(app, order, images=images, maps=maps)["changed"]
