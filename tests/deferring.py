"""Objective-C programs for the tests of deferred +load methods."""

from pathlib import Path

import loader
from corpus.build import SOURCES
from startup import Toolchain

ROOT = """
__attribute__((objc_root_class)) @interface Root { Class isa; }
+ (void)load;
@end
id class_createInstance(Class, unsigned long), objc_autorelease(id);
#define CLASS(name, parent) @interface name : parent @end @implementation name
#define CATEGORY(name, title) @interface name (title) @end @implementation name (title)
#define LOAD(text) + (void)load { puts(text); }
"""
ROOT_BODY = """
@implementation Root
+ (void)initialize {}
+ (id)create { return class_createInstance(self, 0); }
- (void)release { puts("released"); }
@end
"""
FAMILY = """
CLASS(Base, Root) LOAD("base") @end
CLASS(Sub, Base) LOAD("sub") @end
CLASS(Other, Root) LOAD("other") @end
CATEGORY(Base, Extra) LOAD("extra") @end
CATEGORY(Other, More) LOAD("more") @end
SAY(plain)
__attribute__((constructor)) static SAY(init)
int main(void) {
    puts("main");
    machorewrite_run_stage("idle");
    puts("again");
    machorewrite_run_stage("idle");
    machorewrite_run_stage("late");
    return 0;
}
"""
BASE, SUB, OTHER = "+[Base load]", "+[Sub load]", "+[Other load]"
EXTRA, MORE = "+[Base(Extra) load]", "+[Other(More) load]"


def build(
    toolchain: Toolchain, path: Path, source: str, *flags: str | Path, merge: bool = False, root: str = ROOT_BODY
) -> Path:
    """Chained builds get relative method lists, except from lld for x86_64, which crashes on the flag."""
    is_relative = toolchain.form == "chained" and toolchain[:2] != ("x86_64", "lld")
    flags += (SOURCES / "stubs/libobjc.tbd", f"-{'' if is_relative else 'no_'}objc_relative_method_lists")
    flags += () if merge else ("-no_objc_category_merging",)
    options = ["-Wno-everything", "-fblocks", "-funwind-tables", "-g"]
    return toolchain.build(path, ROOT + root + source, *flags, name="main.m", compile_flags=options)


def said(path: Path, *libraries: Path, seed: int = 0) -> str:
    return " ".join(loader.run(path, libraries=libraries, seed=seed).stdout.split())
