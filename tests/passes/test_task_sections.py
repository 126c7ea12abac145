"""Records of every layout reach launchers written in C, wherever their section has to go."""

from pathlib import Path

import pytest

import loader
import machorewrite
from harness import complaints, image_of, link
from machorewrite import RewriteError
from startup import ALL, Toolchain, each_cpu, every_toolchain, notes_of, some_toolchains, task_file

BOTH_READERS = """
SAY(compiled) SAY(one) SAY(two) static SAY(local)
__attribute__((used)) static task keep = local;
char zero_fill[40000];
struct section { char names[32]; unsigned long address, size; unsigned offset; };
const struct section *getsectbynamefromheader_64(const struct mach_header_64 *, const char *, const char *);
int main(int argc, char **argv) {
    EACH(task, each, "__startup") (*each)();
    const struct section *found = getsectbynamefromheader_64(&_mh_execute_header, "__DATA", "__startup");
    for (unsigned long at = 0; found && at < found->size; at += 8)
        (*(task *)((char *)&_mh_execute_header + found->offset + at))();
    return zero_fill[argc] + zero_fill[40000 - argc];
}
"""
COMPILED = '__attribute__((used, section("__DATA,__startup"))) task record = compiled;'
FOLLOWED = '__attribute__((used, section("__DATA,__after"))) const char *after = "after";'


def lines(path: Path, *libraries: Path) -> list[str]:
    result = loader.run(path, libraries=libraries)
    assert result.status == 0
    return result.stdout.splitlines()


@every_toolchain
@pytest.mark.parametrize("compiled", [False, True])
def test_both_kinds_of_reader_see_every_record(toolchain: Toolchain, compiled: bool, out: Path) -> None:
    toolchain.build(out, BOTH_READERS + (COMPILED + FOLLOWED) * compiled)
    machorewrite.inject(out, ["two", "local", "two"], section="__DATA, __startup")
    machorewrite.inject(out, ["two"], stage="elsewhere")
    machorewrite.inject(out, ["one", "local", *["compiled"] * compiled])
    assert lines(out) == [*["compiled"] * compiled, "two", "local", "one"] * 2
    assert not machorewrite.inject(out, ["one", "two"])["changed"]
    assert not complaints(out)
    if compiled:
        assert image_of(out).symbols["_record"] == image_of(out).section("__startup").address


LAUNCHERS = """
SAY(one) SAY(two)
struct gaia { unsigned long type; _Bool repeatable; const char *key; task value; };
struct own { unsigned char phase; task run; short priority; const char *name; unsigned long mask; _Bool on; };
__attribute__((used, section("__DATA,BeehiveMods"))) char *module = "Compiled";
__attribute__((used, section("__DATA,__GAIA__SECTION"))) static struct gaia method = {2, 0, "objc", (task)"-[A b]"};
int main(void) {
    EACH(char *, mod, "BeehiveMods") puts(*mod);
    EACH(char *, service, "BeehiveServices") puts(*service);
    EACH(struct gaia, g, "__GAIA__SECTION") {
        printf("%lu %d %s\\n", g->type, g->repeatable, g->key);
        if (g->type == 1) g->value();
    }
    EACH(struct own, o, "__own") {
        printf("%d %d %s %lx %d\\n", o->phase, o->priority, o->name, o->mask, o->on);
        o->run();
    }
    return 0;
}
"""
LAYOUTS = """
[layouts.own]
section = "__DATA,__own"
fields = [
    { name = "stage", type = "u8" }, { name = "run", type = "function" },
    { name = "priority", type = "i16", value = 7 }, { name = "name", type = "string", value = "plain" },
    { name = "mask", type = "u64" }, { name = "on", type = "bool" },
]
[[task]]
layout = "own"
symbol = "one"
stage = 200
mask = 0xFFFFFFFFFFFFFFFE
[[task]]
layout = "own"
symbol = "two"
priority = 3
name = "naïve"
on = true
[[task]]
layout = "gaia"
symbol = "two"
stage = "launched"
repeatable = true
[[task]]
layout = "beehive"
class = "Injected"
[[task]]
layout = "beehive"
class = "Compiled"
[[task]]
layout = "beehive-service"
service = "Paying=Wallet"
"""


@some_toolchains
def test_every_layout(toolchain: Toolchain, out: Path) -> None:
    tasks = task_file(out.parent, LAYOUTS)
    machorewrite.inject(toolchain.build(out, LAUNCHERS), task_file=tasks)
    assert lines(out) == [
        "Compiled", "Injected", '{ "Paying" : "Wallet"}', "2 0 objc", "1 1 launched", "two",
        "0 3 naïve 0 1", "two", "200 7 plain fffffffffffffffe 0", "one",
    ]  # fmt: skip
    assert not machorewrite.inject(out, task_file=tasks)["changed"]


@pytest.mark.parametrize(("made", "added"), [("staged", "pointer"), ("pointer", "staged"), ("pointer", "beehive")])
def test_a_section_of_other_records_is_refused(made: str, added: str, out: Path) -> None:
    stages = {"staged": "launch"}
    ALL[0].build(out, BOTH_READERS)
    machorewrite.inject(out, ["one", "two"], layout=made, stage=stages.get(made), section="__DATA,__x")
    with pytest.raises(RewriteError, match=f"does not hold {added} records"):
        machorewrite.inject(out, ["local"], layout=added, stage=stages.get(added), section="__DATA,__x")


BOUNDS = """
SAY(compiled) SAY(one)
extern task first[] __asm("section$start$__DATA$__startup"), last[] __asm("section$end$__DATA$__startup");
"""
HOLDERS = {
    "code": "int main(void) { for (task *each = first; each < last; each++) (*each)(); return 0; }",
    "pointers": "task *volatile from = first, *volatile to = last; int main(void) { return to - from > 1; }",
}


@some_toolchains
@pytest.mark.parametrize(
    ("holder", "records", "level"), [("code", COMPILED, "-O2"), ("code", "", "-O0"), ("pointers", COMPILED, "-O2")],
    ids=["code", "empty", "pointers"],
)  # fmt: skip
def test_held_bounds_are_refused(toolchain: Toolchain, holder: str, records: str, level: str, out: Path) -> None:
    before = toolchain.build(out, BOUNDS + records + HOLDERS[holder], compile_flags=[level]).read_bytes()
    with pytest.raises(RewriteError, match="holds the address of __DATA,__startup"):
        machorewrite.inject(out, ["one"])
    assert out.read_bytes() == before


def test_held_bounds_of_a_program_that_never_slides(out: Path) -> None:
    ALL[4].build(out, BOUNDS + COMPILED + HOLDERS["pointers"], "-no_pie")
    with pytest.raises(RewriteError, match="holds the address"):
        machorewrite.inject(out, ["one"])


@each_cpu
def test_the_end_of_an_array_is_not_a_held_bound(toolchain: Toolchain, out: Path) -> None:
    toolchain.build(out, BOTH_READERS + "char *end = zero_fill + sizeof zero_fill;")
    for task in ("one", "two"):
        machorewrite.inject(out, [task])
    assert lines(out) == ["one", "two"] * 2


@some_toolchains
def test_library_with_no_data_segment(toolchain: Toolchain, out: Path) -> None:
    source = "void call(task *f); void apply(task f) { f(); } void stop(void) { __builtin_trap(); }"
    library = toolchain.library(out.with_name("libbare.dylib"), source)
    assert "__DATA" not in [segment.name for segment in image_of(library).segments]
    toolchain.build(out, 'SAY(one) int main(void) { return machorewrite_run_stage("go"); }', library)
    other = toolchain.library(out.with_name("libother.dylib"), "SAY(other)")
    machorewrite.inject(library, ["other"], library="@rpath/libother.dylib", stage="go")
    result = loader.run(out, libraries=[library, other])
    assert (result.stdout, result.status) == ("other\n", 1)
    assert not complaints(library)


def test_a_new_constant_segment_is_marked_read_only(out: Path) -> None:
    link(out, {"main.c": "void one(void) {} int main(void) { return 0; }"}, form="chained")
    machorewrite.inject(out, ["one"], section="__DATA_CONST,__startup")
    assert [segment.flags for segment in image_of(out).segments if segment.name == "__DATA_CONST"] == [0x10]


LATER = """
__attribute__((section("__LATER,%s"))) int numbers[] = {11, 22, 33};
__attribute__((section("__LATER,__pointers"))) const char *text = "text";
int *volatile middle = numbers + 1;
int main(int argc, char **argv) {
    unsigned count = 0;
    EACH(char *, mod, "BeehiveMods") count++;
    printf("%%u %%d %%d %%s\\n", count, numbers[argc + 1], *middle, text);
    return 0;
}
"""
MANY = [f"Module{number:0100}" for number in range(170)]


@some_toolchains
def test_later_segments_move_up(toolchain: Toolchain, out: Path) -> None:
    toolchain.build(out, LATER % "__numbers")
    assert "moved __LATER up" in notes_of(machorewrite.inject(out, MANY, layout="beehive"))
    assert lines(out) == ["170 33 22 text"]
    image = image_of(out)
    assert all(segment.offset == segment.address - image.base for segment in image.segments[1:-1])
    assert not complaints(out)


@each_cpu
@pytest.mark.parametrize(
    ("section", "extra"),
    [
        ("__const", ""),
        ("__numbers", r'__asm(".const\n.p2align 2\n_distance: .long _numbers + 4 - _distance");'),
        ("__numbers", "char last[0x4000] __attribute__((aligned(0x4000))); char *end = last + sizeof last;"),
    ],
    ids=["constants", "relative pointer", "array that ends on the border"],
)
def test_a_later_segment_stays_unless_proved(toolchain: Toolchain, section: str, extra: str, out: Path) -> None:
    toolchain.build(out, LATER % section + extra)
    with pytest.raises(RewriteError, match="follows it and cannot move"):
        machorewrite.inject(out, MANY, layout="beehive")
    machorewrite.inject(out, MANY, layout="beehive", section="__TASKS,BeehiveMods")
    assert lines(out) == ["0 33 22 text"]
