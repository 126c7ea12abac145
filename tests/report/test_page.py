"""The HTML report, in headless Chromium."""

from collections.abc import Iterator
from pathlib import Path

import pytest

import loader
import machorewrite
from corpus.build import Variant
from harness import LAUNCH, LAUNCH_ORDER, image_of, link, make_fat, run_tool, write_order
from harness.browser import Browser, chromium
from tracing import block_order

ROWS = "[...document.querySelectorAll('#rows .row')].map(row => [...row.children].map(cell => cell.textContent))"
ODD_NAMES = ["</script><b>", "<!--<script>", "<img src=x.png>", "$data ${js}"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    with chromium(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def page(tmp_path: Path) -> Path:
    return tmp_path / "page.html"


def text(browser: Browser, name: str) -> str:
    return browser.evaluate(f"document.getElementById('{name}').textContent")


def search(browser: Browser, query: str) -> list[list[str]]:
    """Types it, and returns the rows shown: order, name, size, old address and new address."""
    browser.evaluate("document.getElementById('search').focus(); document.getElementById('search').select()")
    browser.call("Input.insertText", text=query)
    return browser.evaluate(ROWS)


def program_of(path: Path, names: list[str]) -> Path:
    functions = "".join(f'"{name}": ret\n' for name in names)
    source = f".subsections_via_symbols\n.p2align 2\n.globl _main\n_main: ret\n{functions}"
    return link(path, {"names.s": source}, linker="lld")


@pytest.mark.parametrize("tasks", [[], ["_task_one"]], ids=["reorder", "with a task"])
def test_the_page_shows_what_the_rewrite_did(tasks: list[str], browser: Browser, page: Path, out: Path) -> None:
    order = write_order(out.parent, [*LAUNCH_ORDER.read_text().splitlines(), *tasks])
    machorewrite.apply(LAUNCH.path, order=order, tasks=tasks, output=out, html=page, fault_cost=3)
    browser.open(page)
    before, after = (len(loader.run(path).pages) for path in (LAUNCH.path, out))
    assert [text(browser, name) for name in ("pages-before", "pages-after")] == [str(before), str(after)]
    assert text(browser, "saving") == f"{3 * (before - after)} ms"
    old, new = (hex(image_of(path).symbols["_theme_load"]) for path in (LAUNCH.path, out))
    ((_, name, _, *addresses),) = search(browser, "THEME_LOAD")
    assert (name, addresses) == ("theme_load", [old, new])
    assert "theme_load" in [row[1] for row in search(browser, hex(int(old, 16) + 4))]
    assert search(browser, "no such name") == []


@pytest.mark.parametrize("copy", [False, True], ids=["blocks", "whole"])
def test_the_page_shows_copies_beforehand(copy: bool, browser: Browser, page: Path, out: Path) -> None:
    order = block_order(LAUNCH.path, out.parent)
    machorewrite.inspect(LAUNCH.path, order=order, copy=copy, html=page)
    machorewrite.reorder(LAUNCH.path, order, copy=copy, output=out)
    browser.open(page)
    copies, ran = image_of(out).section("__text_copies"), loader.run(out).blocks
    pages = {at // loader.PAGE_SIZE for at in ran if copies.address <= at < copies.address + copies.size}
    assert (text(browser, "pages-after"), text(browser, "bytes-added")) == (str(len(pages)), f"{copies.size:,}")
    assert browser.evaluate("after.bytes.size") == len(pages)
    assert ("whole" in text(browser, "fewest-label")) != copy
    ((*_, address),) = search(browser, "THEME_LOAD")
    assert int(address, 16) in ran and int(address, 16) // loader.PAGE_SIZE in pages


def test_names_are_only_text_and_nothing_is_fetched(browser: Browser, page: Path, tmp_path: Path) -> None:
    program = program_of(tmp_path / "<i>App", ODD_NAMES)
    machorewrite.inspect(program, order=write_order(tmp_path, ODD_NAMES[:1]), html=page)
    browser.open(page)
    assert [row[1] for row in browser.evaluate(ROWS)] == [ODD_NAMES[0], "main", *ODD_NAMES[1:]]
    assert [row[:2] for row in search(browser, ODD_NAMES[0])] == [["1", ODD_NAMES[0]]]
    assert text(browser, "title") == "<i>App (arm64)"
    assert browser.evaluate("document.querySelectorAll('b, i, img').length") == 0
    assert [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == []  # A request that the page's policy blocked would be logged.


def test_names_are_demangled(browser: Browser, page: Path, tmp_path: Path) -> None:
    cxx, swift = "__ZN3App5startERKSt6vectorIiSaIiEE", "_$s4Shop4CartC5totalSivg"
    machorewrite.inspect(program_of(tmp_path / "App", [cxx, swift]), html=page)
    browser.open(page)
    assert search(browser, cxx)[0][1].replace(" ", "") == run_tool("llvm-cxxfilt-19", cxx[1:]).strip().replace(" ", "")
    assert search(browser, "cart.total")[0][1] == "Shop.Cart.total (getter)"


def test_each_slice_can_be_chosen(browser: Browser, page: Path, out: Path) -> None:
    other = Variant("launch", "x86_64", "ld64", "opcodes").path
    machorewrite.inspect(make_fat(out, LAUNCH.path, other), order=LAUNCH_ORDER, html=page)
    browser.open(page)
    browser.evaluate(
        "{ const s = document.getElementById('slice'); s.value = 1; s.dispatchEvent(new Event('change')) }"
    )
    assert text(browser, "title") == "out (x86_64)"
    assert search(browser, "theme_load")[0][3] == hex(image_of(other).symbols["_theme_load"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_follow_the_system(scheme: str, browser: Browser, page: Path) -> None:
    machorewrite.inspect(LAUNCH.path, order=LAUNCH_ORDER, html=page)
    browser.open(page, scheme)
    paper, ink, unused_page = browser.evaluate("""{
        const style = getComputedStyle(document.body), map = document.getElementById('map-after');
        const red = (colour) => Number(colour.match(/\\d+/)[0]);
        [red(style.backgroundColor), red(style.color), map.getContext('2d').getImageData(5, 5, 1, 1).data[0]];
    }""")
    assert (paper < 64, unused_page < 64, ink > 192) == (scheme == "dark",) * 3
    assert abs(paper - ink) > 128 and unused_page not in (0, paper)


def test_200_000_functions(browser: Browser, page: Path, tmp_path: Path) -> None:
    names = [f"_f{number}" for number in range(1, 200_000)]
    program = program_of(tmp_path / "App", names)
    machorewrite.inspect(program, order=write_order(tmp_path, names[:-1:20]), html=page)
    browser.open(page)
    assert text(browser, "count") == "200,000 functions"
    assert browser.evaluate("document.querySelectorAll('*').length") < 300
    browser.evaluate("""new Promise((done) => {
        const scroller = document.getElementById('scroller');
        scroller.addEventListener('scroll', done);
        scroller.scrollTop = scroller.scrollHeight;
    }).then(() => null)""")
    assert browser.evaluate(ROWS)[-1][1] == "f199999"
    assert {row[1] for row in search(browser, "f12345")} == {name[1:] for name in names if name.startswith("_f12345")}
