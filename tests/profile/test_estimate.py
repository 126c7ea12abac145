"""`order` with no trace, against what the emulator saw run and against programs with a known answer."""

from pathlib import Path

import pytest

import machorewrite
from corpus.build import Variant
from harness import LAUNCH, each, image_of, link, run
from harness.bundles import flat, put
from reordering import MACROS, each_cpu
from tracing import entries_of, order

SENDS = """
__attribute__((objc_root_class)) @interface Root { Class isa; }
+ (id)alloc; + (id)allocWithZone:(struct _NSZone *)zone; + (id)new; - (id)init;
@end
volatile int sink;
#define CLASS(name) @interface name : Root @end @implementation name \\
    + (void)initialize { sink = __COUNTER__; } \\
    + (id)alloc { sink = __COUNTER__; return 0; } \\
    + (id)allocWithZone:(struct _NSZone *)zone { sink = __COUNTER__; return 0; } \\
    + (id)new { sink = __COUNTER__; return 0; } \\
    - (id)init { sink = __COUNTER__; return self; } \\
    - (void)common { sink = __COUNTER__; } \\
    @end
@implementation Root
- (void)rare { sink = 1; }
- (void)unsent { sink = 2; }
@end
CLASS(Allocated) CLASS(Initialized) CLASS(Made) CLASS(Unused)
id objc_opt_new(Class);
@interface Root (Declared) + (Class)class; - (void)common; - (void)rare; @end
__attribute__((noinline)) void allocate(void) { [Allocated alloc]; }
__attribute__((noinline)) void initialize(void) { [[Initialized alloc] init]; }
__attribute__((noinline)) void make(void) { objc_opt_new([Made class]); }
__attribute__((noinline)) void send(id anything) { [anything common]; [anything rare]; }
int main(int count, char **words) { allocate(); initialize(); make(); send((id)words); }
"""


@each("objc")
def test_the_estimate_follows_dyld_and_messages(variant: Variant, out: Path) -> None:
    calls, symbols = run(variant, variant.path).calls, image_of(variant.path).symbols
    estimate = [symbols[name] for name in order(variant.path, output=out)]
    assert estimate[:6] == calls[:6]  # Four +load methods, a constructor and main.
    assert set(estimate) == {*calls, symbols["+[Root initialize]"]}  # Only the real runtime sends that.


@each_cpu
def test_shortcuts_reach_the_class_at_hand_and_common_selectors_none(arch: str, tmp_path: Path, out: Path) -> None:
    flags = {"compile_flags": ["-w", "-fobjc-runtime=macosx-12"], "link_flags": ["-undefined", "dynamic_lookup"]}
    program = link(tmp_path / "program", {"main.m": SENDS}, arch=arch, **flags)
    assert all(name in program.read_bytes() for name in (b"_objc_alloc\0", b"_objc_alloc_init\0"))

    def allocation(name: str) -> list[str]:
        return [f"+[{name} alloc]", f"+[{name} allocWithZone:]"]

    assert order(program, output=out) == [
        "_main",
        "_allocate", "+[Allocated initialize]", *allocation("Allocated"),
        "_initialize", "+[Initialized initialize]", *allocation("Initialized"), "-[Initialized init]",
        "_make", "+[Made initialize]", "+[Made new]", *allocation("Made"), "-[Made init]",
        "_send", "-[Root rare]",
    ]  # fmt: skip


@each("launch", linker="ld64", form="chained")
def test_startup_tasks_come_before_main(variant: Variant, tmp_path: Path, out: Path) -> None:
    assert "_task_two" not in order(variant.path, output=out)
    machorewrite.inject(variant.path, tasks=["_task_two"], output=tmp_path / "injected")
    names = order(tmp_path / "injected", output=out)
    assert 0 < names.index("_task_two") < names.index("_main")


@each_cpu
def test_async_function_pointers_and_fall_through_are_followed(arch: str, tmp_path: Path, out: Path) -> None:
    take = "adrp x0, _bodyTu@PAGE\nadd x0, x0, _bodyTu@PAGEOFF" if arch == "arm64" else "lea _bodyTu(%rip), %rax"
    change = "mov x1, #1" if arch == "arm64" else "mov $1, %ecx"
    code = f"function _unused\nret\nfunction _main\n{take}\nret\nfunction _body\n{change}\n_rest: ret\n"
    record = ".data\n.p2align 3\n.quad 0\n_bodyTu: .long _body - _bodyTu, 32\n"
    program = link(tmp_path / "program", {"main.s": MACROS + code + record}, arch=arch)
    assert order(program, output=out) == ["_main", "_body", "_rest"]


def test_the_estimate_says_that_it_is_one(out: Path) -> None:
    result = machorewrite.order(LAUNCH.path, output=out)
    assert result["estimated"] and "static estimate" in result["warnings"][0]
    assert "static estimate" in out.read_text() and "_main" in entries_of(out)


@each_cpu
def test_a_library_needs_roots(arch: str, tmp_path: Path, out: Path) -> None:
    source = "".join(
        f"__attribute__((noinline)) int {name}(int n) {{ return {body}; }}\n"
        for name, body in {"leaf": "n * n", "unused": "leaf(n) + 2", "entry": "leaf(n) + 1"}.items()
    )
    library = link(tmp_path / "library", {"library.c": source}, arch=arch, link_flags=["-dylib"])
    with pytest.raises(machorewrite.RewriteError, match="--root"):
        order(library, output=out)
    assert order(library, output=out, roots=["entry"]) == ["_entry", "_leaf"]


DELEGATE = """
__attribute__((objc_root_class)) @interface Root { Class isa; } @end
extern volatile int sink;
#define METHOD(signature) signature { sink = __COUNTER__; }
@interface Engine : Root + (void)start; + (void)stop; @end
"""
ENGINE = """
volatile int sink;
@implementation Root @end
@implementation Engine METHOD(+ (void)stop) METHOD(+ (void)start) METHOD(+ (void)initialize) @end
@interface Other : Root @end @implementation Other METHOD(+ (void)start) @end
"""
DELEGATES = """
@interface Scene : Root @end @implementation Scene
METHOD(- (void)scene:(id)s willConnectToSession:(id)t options:(id)o) METHOD(- (void)sceneDidDisconnect:(id)s)
@end
@interface Delegate : Root @end @implementation Delegate
- (void)application:(id)a didFinishLaunchingWithOptions:(id)o { [Engine start]; }
- (void)applicationWillTerminate:(id)a { [Engine stop]; }
METHOD(- (void)init)
@end
int main(void) { return 0; }
"""


@each_cpu
def test_delegates_are_roots_and_their_messages_reach_a_framework(arch: str, tmp_path: Path) -> None:
    def linked(name: str, source: str, *flags: str | Path) -> Path:
        return link(tmp_path / name, {"main.m": DELEGATE + source}, arch=arch, compile_flags=["-w"],
                    link_flags=["-undefined", "dynamic_lookup", *flags])  # fmt: skip

    library = linked("Engine", ENGINE, "-dylib")
    app = flat(tmp_path / "App.app")
    put(app / "Frameworks/Engine.dylib", library.read_bytes())
    symbols = image_of(linked("named", DELEGATES, library)).symbols
    put(app / "App", linked("App", DELEGATES, library, "-x").read_bytes())
    machorewrite.order(app, output=tmp_path / "orders", all_images=True)
    methods = ["-[Delegate init]", "-[Delegate application:didFinishLaunchingWithOptions:]",
               "-[Scene scene:willConnectToSession:options:]"]  # fmt: skip
    assert entries_of(tmp_path / "orders/App.order") == ["_main", *(hex(symbols[name]) for name in methods)]
    assert entries_of(tmp_path / "orders/Engine.dylib.order") == ["+[Engine initialize]", "+[Engine start]"]
