"""`inject --defer '+[Class load]'`, judged by running the result."""

import shutil
from pathlib import Path

import pytest

import machorewrite
from corpus.build import SOURCES
from deferring import BASE, EXTRA, FAMILY, MORE, OTHER, SUB, build, said
from harness import OBJDUMP, complaints, image_of, link, make_fat, need, run_tool, uuid_of, write_order
from machorewrite import RewriteError
from startup import ALL, Toolchain, each_cpu, every_toolchain, notes_of, task_file
from symbolication import frames
from verifying import faults

MAIN = ' int main(void) { puts("main"); machorewrite_run_stage("idle"); puts("end"); return 0; }'
BOTH_DEFERRED = "sub other more init main base extra again"


def defer(path: Path, *names: str, stage: str = "idle", **options: object) -> list[str]:
    """Returns the warnings, less the one about dSYMs."""
    result = machorewrite.inject(path, defer=names, stage=stage, **options)
    return [text for text in result["warnings"] if "dSYM" not in text]


def shuffle(path: Path) -> None:
    starts = image_of(path).function_starts
    order = write_order(path.parent, [f"# uuid: {uuid_of(path)}", *map(hex, [*starts[::-2], *starts[-2::-2]])])
    assert machorewrite.reorder(path, order, verify=True)["changed"]


@pytest.fixture(scope="module")
def family_original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build(ALL[1], tmp_path_factory.mktemp("family") / "App", FAMILY)


@pytest.fixture
def family(family_original: Path, out: Path) -> Path:
    return shutil.copy(family_original, out)


@every_toolchain
def test_a_class_and_a_category_run_once_at_their_stage(toolchain: Toolchain, out: Path) -> None:
    build(toolchain, out, FAMILY, "-x")
    assert "_plain" in image_of(out).symbols and BASE not in image_of(out).symbols
    assert said(out) == "base sub other extra more init main again"
    [warning] = defer(out, EXTRA, BASE, verify=True)
    assert f"{SUB} still runs at launch, and so now before {BASE}" in warning
    assert said(out) == BOTH_DEFERRED
    assert toolchain not in ALL[::3] or not complaints(out)
    assert not machorewrite.inject(out, defer=[BASE, EXTRA], stage="idle")["changed"]


@each_cpu
def test_the_order_is_the_runtimes_across_runs(toolchain: Toolchain, out: Path) -> None:
    original = shutil.copy(build(toolchain, out, FAMILY), out.with_name("original"))
    assert not defer(out, EXTRA)
    assert not defer(out, MORE, stage="late")
    assert not defer(out, SUB)
    assert not defer(out, BASE)
    assert said(out) == "other init main base sub extra again more"
    [warning] = defer(out, OTHER)
    assert f"{MORE} should follow {OTHER}, but has another stage. Run idle before late" in warning
    assert said(out) == "init main base sub other extra again more"
    assert not faults(original, out, expect=[BASE, SUB, OTHER, EXTRA, MORE])


def test_methods_come_before_deferred_initializers_and_other_tasks_keep_their_place(family: Path) -> None:
    text = 'version = 1\nstage = "idle"\n' + "".join(
        f"[[task]]\n{line}\n"
        for line in ('defer = "init"', 'symbol = "plain"', f'defer = "{MORE}"', f'defer = "{SUB}"')
    )
    machorewrite.inject(family, task_file=task_file(family.parent, text), verify=True)
    assert said(family) == "base other extra main sub plain more init again plain init"


@each_cpu
def test_the_call_is_the_runtimes_own(toolchain: Toolchain, out: Path) -> None:
    """The class and selector are right, +initialize is not sent, and there is a pool."""
    source = """
    extern struct objc_class lazy __asm("_OBJC_CLASS_$_Lazy");
    CLASS(Lazy, Root)
    + (void)initialize { puts("initialize"); }
    + (void)load { printf("%s %d\\n", (char *)(void *)_cmd, (void *)self == &lazy); objc_autorelease([Root create]); }
    @end
    """
    assert said(build(toolchain, out, source + MAIN)) == "load 1 released main end"
    defer(out, "+[Lazy load]")
    assert said(out) == "main load 1 released end"


@each_cpu
def test_explicit_sends_pass_through(toolchain: Toolchain, out: Path) -> None:
    """A category's method answers `[super load]` before the runtime has called it."""
    source = """
    CLASS(Base, Root) LOAD("base") @end
    CLASS(Sub, Base) + (void)load { [super load]; puts("sub"); } @end
    CATEGORY(Base, Extra) LOAD("extra") @end
    int main(void) { [Base load]; puts("main"); machorewrite_run_stage("idle"); puts("end"); [Base load]; return 0; }
    """
    assert said(build(toolchain, out, source)) == "base extra sub extra extra main end extra"
    defer(out, BASE, EXTRA)
    assert said(out) == "extra sub extra main base extra end extra"


@each_cpu
def test_a_stage_may_run_before_the_runtime_has_called_the_gate(toolchain: Toolchain, out: Path) -> None:
    source = """
    CLASS(First, Root) LOAD("first") @end
    CLASS(Runner, First) + (void)load { puts("("); machorewrite_run_stage("idle"); puts(")"); } @end
    CLASS(Last, Runner) LOAD("last") @end
    """
    defer(build(toolchain, out, source + MAIN), "+[Last load]", "+[First load]")
    assert said(out) == "( first ) last main end"
    defer(out, "+[Runner load]")
    assert said(out) == "main first ( last ) end"


def test_a_stage_before_main(family: Path) -> None:
    machorewrite.inject(family, defer=[MORE], run_stages=["early"], verify=True)
    assert said(family) == "base sub other extra init more main again"


@each_cpu
def test_racing_threads_wait_for_each_method(toolchain: Toolchain, out: Path) -> None:
    source = """
    int pthread_create(void **, void *, void *(*)(void *), void *), pthread_join(void *, void **);
    static volatile int work, is_loaded;
    CLASS(Base, Root) + (void)load { while (work < 60) work++; puts("base"); } @end
    CLASS(Sub, Base) + (void)load { puts("sub"); is_loaded = 1; } @end
    static void *race(void *_) { machorewrite_run_stage("idle"); puts(is_loaded ? "ready" : "early"); return 0; }
    int main(void) {
        void *threads[2];
        for (int at = 0; at < 2; at++) pthread_create(&threads[at], 0, race, 0);
        race(0);
        for (int at = 0; at < 2; at++) pthread_join(threads[at], 0);
        return 0;
    }
    """
    defer(build(toolchain, out, source, "-U", "_pthread_create", "-U", "_pthread_join"), SUB, BASE)
    assert {said(out, seed=seed) for seed in range(3)} == {"base sub ready ready ready"}


@pytest.mark.parametrize("toolchain", [ALL[0], ALL[6]], ids=str)
def test_methods_that_were_folded_into_one_are_deferred_apart(toolchain: Toolchain, out: Path) -> None:
    source = 'CLASS(Base, Root) LOAD("same") @end CLASS(Other, Root) LOAD("folded") @end'
    symbols = image_of(build(toolchain, out, source + MAIN)).symbols
    out.write_bytes(out.read_bytes().replace(*(symbols[name].to_bytes(8, "little") for name in (OTHER, BASE)), 1))
    machorewrite.sign(out)
    assert said(out) == "same same main end"
    defer(out, OTHER, verify=True)
    assert said(out) == "same main same end"
    defer(out, BASE)
    assert said(out) == "main same same end"


@each_cpu
def test_a_category_on_another_images_class_and_a_method_in_a_library(toolchain: Toolchain, out: Path) -> None:
    library = out.with_name("libbase.dylib")
    build(toolchain, library, 'CLASS(Base, Root) LOAD("base") @end', "-dylib", "-install_name", library.name)
    source = '@interface Base : Root @end CATEGORY(Base, Extra) LOAD("extra") @end'
    defer(build(toolchain, out, source + MAIN, library, root=""), EXTRA, verify=True)
    assert said(out, library) == "base main extra end"
    defer(library, BASE, verify=True)
    assert sorted(said(out, library).split()[1:3]) == ["base", "extra"]


@each_cpu
def test_an_exception_passes_through_the_replay(toolchain: Toolchain, out: Path) -> None:
    """The catcher calls the task itself, so that it depends on the registers that the replay saved."""
    source = 'void fail(void); CLASS(Base, Root) + (void)load { fail(); puts("no"); } @end'
    catcher = """#include "system.h"
    #include "machorewrite.h"
    extern "C" void fail() { throw 7; }
    int main(int count, char **) {
        unsigned long size;
        auto task = (machorewrite_task *)getsectiondata(&_mh_execute_header, "__DATA", "__startup_tasks", &size);
        int a = count + 1, b = count + 2, c = count + 3, d = count + 4;
        asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
        try { task->function(); } catch (int value) { printf("%d %d%d%d%d\\n", value, a, b, c, d); }
    }
    """
    out.with_name("machorewrite.h").write_text(machorewrite.header())
    flags = ["-undefined", "dynamic_lookup"]
    link(out, {"catcher.cpp": catcher}, arch=toolchain.arch, link_flags=flags)
    defer(build(toolchain, out, source, out.with_name("catcher.o"), SOURCES / "stubs/libc++.tbd"), BASE)
    assert said(out) == "7 2345"
    shuffle(out)
    assert said(out) == "7 2345"


@each_cpu
@pytest.mark.parametrize("is_first", [True, False], ids=["defer-first", "defer-last"])
def test_it_mixes_with_the_other_passes(toolchain: Toolchain, is_first: bool, out: Path) -> None:
    same = "int same(const char *a, const char *b) { return *a != *b; }"
    original = shutil.copy(build(toolchain, out, FAMILY + same), out.with_name("original"))
    if is_first:
        defer(out, BASE, EXTRA)
    machorewrite.convert(out, to="opcodes" if toolchain.form == "chained" else "chained")
    shuffle(out)
    before = image_of(out).symbols["_main"]
    machorewrite.inject(out, ["_abort"], library=f"/{'long/' * 3400}libSystem.dylib", stage="never")
    assert image_of(out).symbols["_main"] > before
    machorewrite.rebind(out, ["strcmp=same"], verify=True)
    machorewrite.instrument(out)
    defer(out, BASE, EXTRA)
    assert said(out) == BOTH_DEFERRED
    assert not faults(original, out, expect=[BASE, EXTRA, "strcmp=same"])


@pytest.mark.parametrize("name", ["[Base(Extra) load]", " + [ Base (Extra)  load ] ", "arm64:+[Base(Extra)load]"])
def test_a_name_as_people_type_it(name: str, family: Path, family_original: Path) -> None:
    defer(family, name)
    assert said(family) == "base sub other more init main extra again"
    assert not faults(family_original, family, expect=[name.removeprefix("arm64:")])


def test_a_category_that_the_linker_merged_into_its_class(out: Path) -> None:
    source = 'CLASS(Base, Root) @end CATEGORY(Base, Extra) LOAD("extra") @end'
    original = shutil.copy(build(ALL[0], out, source + MAIN, merge=True), out.with_name("original"))
    assert [entry["name"] for entry in machorewrite.inspect(out)["slices"][0]["class_loads"]] == [BASE]
    defer(out, EXTRA, verify=True)
    assert said(out) == "main extra end"
    assert not faults(original, out, expect=[EXTRA])
    assert not machorewrite.inject(out, defer=[EXTRA], stage="idle")["changed"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("+[Bsae load]", f"Did you mean {BASE}"),
        ("-[Other load]", f"Did you mean {OTHER}"),
        ("+[Other(Wrong) load]", f"Did you mean {OTHER}, {MORE}?"),
        ("+[NothingLikeIt initialize]", f"Choose from {BASE}"),
        ("Sub", f"give its name: '{SUB}'"),
        ("Sub.load", f"give its name: '{SUB}'"),
    ],
)
def test_a_wrong_name_gets_advice(name: str, advice: str, family: Path, family_original: Path) -> None:
    with pytest.raises(RewriteError) as refusal:
        defer(family, BASE, name)
    assert advice in str(refusal.value)
    assert family.read_bytes() == family_original.read_bytes()


def test_a_method_has_one_stage(family: Path) -> None:
    with pytest.raises(RewriteError, match="needs a stage"):
        machorewrite.inject(family, defer=[BASE])
    defer(family, BASE)
    with pytest.raises(RewriteError, match="already deferred to stage idle"):
        defer(family, BASE, stage="late")
    with pytest.raises(RewriteError, match="own section"):
        defer(family, SUB, section="__DATA,__startup_loads")


def test_a_binary_whose_methods_cannot_be_found(out: Path) -> None:
    with pytest.raises(RewriteError, match="no \\+load methods"):
        defer(build(ALL[6], out, MAIN), BASE)
    with pytest.raises(RewriteError, match="without -no_pie"):
        defer(build(ALL[4], out, FAMILY, "-no_pie"), BASE)


def test_the_image_shifts_when_its_unwind_table_has_nowhere_to_grow(out: Path) -> None:
    """Neighbours with different frames make the table larger than the header's padding."""
    many = "".join(f'SAY(f{n}) int g{n}(void) {{ puts("a"); return {n}; }}\n' for n in range(200))
    plain = hex(image_of(build(ALL[0], out, FAMILY + many)).symbols["_plain"])
    result = machorewrite.inject(out, [plain], defer=[EXTRA, BASE], stage="idle", verify=True)
    assert "to make room for an unwind record" in notes_of(result)
    assert said(out) == "sub other more init main plain base extra again plain"


def test_the_dsym_follows(out: Path) -> None:
    need("dsymutil-19")
    before, dsym = image_of(build(ALL[3], out, FAMILY)).symbols[BASE], out.with_name("out.dSYM")
    run_tool("dsymutil-19", out, "-o", dsym)
    [place] = frames(dsym, "arm64", [before])
    assert place[0][0] == BASE
    defer(out, BASE, dsym=dsym)
    assert (after := image_of(out).symbols[BASE]) != before
    assert frames(dsym, "arm64", [after]) == [place]
    assert not faults(out, dsym=dsym)


def test_a_table_of_a_later_format_is_refused(family: Path) -> None:
    defer(family, BASE)
    data, image = bytearray(family.read_bytes()), image_of(family)
    address = image.section("__startup_loads", "__DATA").address
    data[address - image.segment_at(address).address + image.segment_at(address).offset] = 2
    family.write_bytes(data)
    with pytest.raises(RewriteError, match="from a later machorewrite"):
        defer(family, SUB)


@each_cpu
def test_a_method_that_swizzles_is_warned_of(toolchain: Toolchain, out: Path) -> None:
    source = """
    void method_exchangeImplementations(void *, void *), class_addMethod(void *), dispatch_once(long *, void (^)(void));
    static long once;
    NOINLINE static void swap(void) { method_exchangeImplementations(0, 0); puts("swapped"); }
    CLASS(Direct, Root) + (void)load { class_addMethod(self); } @end
    CLASS(Global, Root) + (void)load { dispatch_once(&once, ^{ swap(); }); } @end
    CLASS(Stack, Root) + (void)load { void *me = self; dispatch_once(&once, ^{ class_addMethod(me); }); } @end
    CLASS(Sender, Root) + (void)install { swap(); } + (void)load { [self install]; } @end
    CLASS(Pointer, Root) + (void)load { void (*volatile call)(void *) = class_addMethod; call(0); } @end
    CLASS(Helper, Root) + (void)load { [self jr_swizzleMethod]; } @end
    CLASS(Innocent, Root) + (void)load { dispatch_once(&once, ^{ puts("nothing"); }); } @end
    """
    add, exchange = "class_addMethod", "method_exchangeImplementations"
    reached = {"Direct": add, "Global": exchange, "Stack": add, "Sender": exchange, "Pointer": add,
               "Helper": "jr_swizzleMethod"}  # fmt: skip
    imports = ("_dispatch_once", "__NSConcreteGlobalBlock", "__NSConcreteStackBlock")
    build(toolchain, out, source + MAIN, *(word for name in imports for word in ("-U", name)))
    warnings = defer(out, *(f"+[{name} load]" for name in [*reached, "Innocent"]))
    assert [text.split(": ", 1)[1].split(",")[0] for text in warnings] == [
        f"+[{name} load] reaches {call}" for name, call in reached.items()
    ]


def test_inspect_lists_a_deferred_method_under_its_stage(family: Path) -> None:
    defer(family, BASE)
    defer(family, MORE, stage="late", section="__DATA,__ours")
    [piece], symbols = machorewrite.inspect(family)["slices"], image_of(family).symbols
    assert [entry["name"] for entry in piece["class_loads"] + piece["category_loads"]] == [SUB, OTHER, EXTRA]
    assert piece["tasks"] == [
        {"name": BASE, "address": symbols[BASE], "stage": "idle"},
        {"name": MORE, "address": symbols[MORE], "stage": "late"},
    ]


def test_a_config_defers_in_each_slice_of_a_fat_file(family: Path, tmp_path: Path) -> None:
    fat = make_fat(tmp_path / "Fat", family, build(ALL[6], tmp_path / "intel", FAMILY))
    config = tmp_path / "machorewrite.toml"
    config.write_text(f'version = 1\ndefer = ["{BASE}", "{EXTRA}"]\nstage = "idle"\n')
    machorewrite.apply(fat, config=config, verify=True)
    assert [len(piece["tasks"]) for piece in machorewrite.inspect(fat)["slices"]] == [2, 2]
    assert said(fat) == BOTH_DEFERRED


def test_arm64e_signs_and_authenticates(out: Path) -> None:
    build(Toolchain("arm64e", "ld64", "chained"), out, FAMILY)
    defer(out, BASE, verify=True)
    listing = run_tool(OBJDUMP, "-d", "--mattr=+pauth", out)
    assert [listing.count(f"\t{word}\tx16") for word in ("blraaz", "braaz", "blr", "br")] == [5, 1, 0, 0]
    assert "autibsp" in listing
    assert not complaints(out)
