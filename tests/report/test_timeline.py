"""`timeline`: its ranking, its files, and what it says to traces that it cannot use."""

import json
import shlex
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

import pytest

import loader
import machorewrite
from command_line import cli
from harness import LAUNCH, apple, make_fat, patched, run_tool, uuid_of
from harness.browser import Browser, chromium
from harness.bundles import mac_app, put
from machorewrite.inputs.timings import Role, Timings
from timing import EIGHT, MILLISECONDS, milliseconds, program, record, sleeper, timed
from tracing import run_traced, system_in

KIND = EIGHT[1]
SAMPLE = Path(__file__).parent.parent / "data/timings-1.trace"
ODD_NAME = "</script><img src=x> $js 'q'"
BARS = """[...document.querySelectorAll('#calls .call')].map(row => {
    const [bar, track] = [row.querySelector('.bar'), row.querySelector('.track')].map(e => e.getBoundingClientRect());
    return [row.children[0].textContent, row.children[1].textContent, bar.left - track.left, bar.width];
})"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory) -> Path:
    return next(record(timed(sleeper(KIND), tmp_path_factory.mktemp("timed") / "App"))[1].iterdir())


@pytest.fixture
def trace(recording: Path, tmp_path: Path, monkeypatch) -> Path:
    """Works in a folder with App and traces/."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(sleeper(KIND), "App")
    return put(Path("traces/1.trace"), recording.read_bytes())


@pytest.fixture(scope="module")
def browser(tmp_path_factory) -> Iterator[Browser]:
    with chromium(tmp_path_factory.mktemp("profile")) as started:
        yield started


def test_the_summary_ranks_and_gives_commands(trace: Path) -> None:
    assert cli("timeline App traces").stdout.splitlines()[:7] == [
        "6 functions timed in 1 run. Times are medians.",
        "App (arm64) reaches main 135.001 ms after the first timed call.",
        "   60.000 ms  slow  initializer in App",
        "                machorewrite inject App --defer _slow --stage idle",
        "   40.000 ms  +[Base load]  +load in App",
        "                machorewrite inject App --defer '+[Base load]' --stage idle",
        "   30.000 ms  warm  task in App, at stage idle",
    ]
    assert json.loads(cli(f"timeline App {trace} {trace} --json").stdout) == machorewrite.timeline("App", "traces")


def test_one_slow_run_does_not_change_the_ranking(out: Path) -> None:
    text = """__attribute__((constructor)) void steady(void) { usleep(5000); }
        __attribute__((constructor)) void erratic(int argc) { usleep(argc == 3 ? 900000 : 1000 * argc); }
        int main(void) { return 0; }"""
    app = program(out.with_name("App"), text, KIND)
    folders = [record(timed(app, out), arguments=["x"] * count)[1] for count in range(3)]
    assert list(milliseconds(app, *folders).items()) == [("_steady", 5), ("_erratic", 2)]
    erratic = machorewrite.timeline(app, folders)["functions"][1]
    assert (erratic["runs"], round(erratic["least_us"]), round(erratic["most_us"])) == (3, 1000, 900000)


def test_chrome_events(trace: Path) -> None:
    cli("timeline App traces --chrome out.json")
    events = json.loads(Path("out.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X"]
    assert {event["name"]: round(event["dur"]) for event in calls} == {k: 1000 * v for k, v in MILLISECONDS.items()}
    assert [(round(event["ts"], -3), event["pid"], event["tid"]) for event in calls] == [
        (1000 * start, 1, 1) for start in (0, 40, 50, 70, 130, 135)
    ]
    assert [round(event["ts"], -3) for event in events if event["name"] == "main"] == [135000]


def test_the_images_of_a_bundle_share_a_clock_though_a_process_number_comes_again(tmp_path: Path) -> None:
    app, source = mac_app(tmp_path / "My.app"), "__attribute__((constructor)) void %s(void) { usleep(%d); }\n"
    kit = program(tmp_path / "Kit", source % ("kit", 8000), KIND, "-dylib", "-install_name", "Kit")
    main = program(tmp_path / "My", source % ("own", 3000) + "int main(void) { return 0; }", KIND, kit)
    places = {main: "Contents/MacOS/My", kit: "Contents/Frameworks/Kit.framework/Versions/A/Kit"}
    for binary, place in places.items():
        shutil.copy(binary, app / place)
    output, root = timed(app, tmp_path / "Timed.app", all_images=True), system_in(tmp_path).root
    for uptime in 10**9, 10**10:
        system = loader.System(root, {"MACHOREWRITE_TRACE": "/"}, uptime=uptime)
        loader.run(output / places[main], libraries=[output / places[kit]], system=system)
    result = machorewrite.timeline(app, list(root.iterdir()))
    assert [(each["name"], each["image"], each["runs"]) for each in result["functions"]] == [
        ("kit", places[kit], 2), ("own", places[main], 2)
    ]  # fmt: skip
    for launch in result["launches"]:
        assert [round(time) for time in (*(call["start_us"] for call in launch["calls"]), launch["main_us"])] == [
            0, 8000, 11000
        ]  # fmt: skip
    assert milliseconds(app, root, images=["Kit"]) == milliseconds(kit, root) == {"_kit": 8}
    for function in result["functions"]:
        assert "deferred to" in cli(shlex.join(shlex.split(function["defer"])[1:])).stdout


def test_a_stripped_slice_of_a_fat_file_is_named_by_its_metadata_or_a_map(tmp_path: Path) -> None:
    text = "__attribute__((constructor)) static void hidden(void) { usleep(1000); } int main(void) { return 0; }"
    thin = program(tmp_path / "thin", text, KIND, "-map", tmp_path / "map")
    run_tool(apple("strip"), thin)
    fat = make_fat(tmp_path / "fat", thin, sleeper(EIGHT[4]))
    traces = record(timed(fat, tmp_path / "timed"))[1]
    [function] = machorewrite.timeline(fat, traces)["functions"]
    assert function["symbol"] == hex(function["address"]) and f"--defer arm64:{function['symbol']}" in function["defer"]
    assert machorewrite.timeline(fat, traces, maps=[tmp_path / "map"])["functions"] == [
        function | {"name": "hidden", "symbol": "_hidden"}
    ]
    assert "deferred to" in cli(shlex.join(shlex.split(function["defer"])[1:])).stdout


def test_a_stored_trace_of_format_1_opens() -> None:
    stored = Timings.parse(SAMPLE.read_bytes(), "sample")
    assert [each.role for each in stored.functions] == [*[Role.LOAD] * 3, *[Role.INITIALIZER] * 2, Role.TASK, Role.MAIN]
    assert [(event.end - event.start) // 10**6 for event in stored.events] == [40, 10, 20, 60, 5, 30, 30]
    assert (stored.process, stored.dropped) == (100, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "is not a whole trace"),
        (lambda data: data[:20], "is not a whole trace"),
        (lambda data: b"", "is not a trace"),
        (lambda data: patched(data, 8, struct.pack("<I", 2)), "Upgrade machorewrite"),
        (lambda data: patched(data, 16, uuid_of(LAUNCH.path).bytes), "from another build or image"),
        (lambda data: patched(data, 48, struct.pack("<Q", 99)), "is damaged"),
        (lambda data: patched(data, 72, struct.pack("<Q", 1)), "is damaged"),
        (lambda data: patched(data, len(data) - 16, b"\x09"), "is damaged"),
        (lambda data: patched(data, len(data) - 8, b"\x01"), "but other initializers or tasks"),
    ],
)
def test_a_bad_trace_is_refused_and_nothing_is_written(change, message: str, trace: Path) -> None:
    trace.write_bytes(change(trace.read_bytes()))
    assert message in cli(f"timeline App {trace} --html out.html", 1).stderr
    assert not Path("out.html").exists()


def test_each_command_knows_the_other_kind_of_trace(trace: Path) -> None:
    for given in trace, "traces":
        assert "`instrument` without --time" in cli(f"order App {given} -o app.order", 1).stderr
    machorewrite.instrument("App", output="hooked")
    other = run_traced(Path("hooked"), arguments=["x"])[1]
    for given in other, other.parent:
        assert "Record again after `instrument --time`" in cli(f"timeline App {given}", 1).stderr
    shutil.copy(other, "traces")
    assert "from 1 trace" in cli("order App traces -o app.order").stdout
    assert "in 1 run" in cli("timeline App traces").stdout


def test_wrong_paths(trace: Path) -> None:
    timed(Path("App"), Path("timed"))
    assert "Give the binary that it was made from" in cli("timeline timed traces", 1).stderr
    assert "would change the input" in cli(f"timeline App traces --chrome {trace}", 1).stderr
    assert "overlap" in cli("timeline App traces --chrome same --html same", 1).stderr
    assert "it has no x86_64 slice" in cli("timeline App traces --arch x86_64", 1).stderr
    cli("timeline App", 2)


def test_the_waterfall_is_to_scale(browser: Browser, trace: Path) -> None:
    cli("timeline App traces --html out.html")
    browser.open(Path("out.html").resolve())
    names, times, lefts, widths = zip(*browser.evaluate(BARS))
    assert names == ("+[Base load]", "+[Child load]", "+[Base(Extra) load]", "slow", "quick", "warm")
    assert times == ("40.0 ms", "10.0 ms", "20.0 ms", "60.0 ms", "5.0 ms", "30.0 ms")
    scale = widths[0] / 40
    assert scale > 2 and [round(width / scale) for width in widths] == [40, 10, 20, 60, 5, 30]
    assert [round(left / scale) for left in lefts] == [0, 40, 50, 70, 130, 135]
    figures = browser.evaluate("[...document.querySelectorAll('dd')].map(each => each.textContent)")
    assert figures == ["135.0 ms", "70.0 ms", "65.0 ms", "30.0 ms"]
    browser.evaluate("document.querySelector('#calls .call').click(); document.getElementById('before-main').click()")
    assert browser.evaluate("document.querySelector('#chosen pre').textContent").endswith("'+[Base load]' --stage idle")
    assert len(browser.evaluate(BARS)) == 5
    browser.evaluate("document.getElementById('search').focus()")
    browser.call("Input.insertText", text="child")
    assert [row[0] for row in browser.evaluate(BARS)] == ["+[Child load]"]
    assert len(browser.seen("Network.requestWillBeSent")) == 1 and browser.seen("Runtime.exceptionThrown") == []


def test_names_stay_text_and_each_run_has_its_own_picture(browser: Browser, out: Path) -> None:
    text = f"""void odd(int) __asm("{ODD_NAME}"); void exit(int);
        __attribute__((constructor)) void odd(int argc) {{ usleep(1000); if (argc > 1) exit(0); }}
        int main(void) {{ return 0; }}"""
    app = program(out.with_name("<b>App"), text, KIND)
    folders = [record(timed(app, out), arguments=arguments)[1] for arguments in ([], ["leave"])]
    [function] = machorewrite.timeline(app, folders, html=out.with_name("page.html"))["functions"]
    assert shlex.split(function["defer"])[2:5] == [str(app), "--defer", ODD_NAME]
    browser.open(out.with_name("page.html"))
    assert browser.evaluate(BARS)[0][:2] == [ODD_NAME, "1.0 ms"]
    browser.evaluate("const run = document.getElementById('run'); run.selectedIndex = 1; run.oninput()")
    assert browser.evaluate(BARS)[0][:2] == [ODD_NAME, "no return"]
    browser.evaluate("document.querySelector('#calls .call').click()")
    assert browser.evaluate("document.querySelectorAll('img, b').length") == 0
    assert browser.evaluate("document.getElementById('title').textContent") == "<b>App"
