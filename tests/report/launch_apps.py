"""An app whose images find each other in every way that dyld offers."""

import plistlib
import shutil
from pathlib import Path

from harness import link
from harness.bundles import put

KIT, BASE, LEAF = "Frameworks/Kit.framework/Kit", "Frameworks/libbase.dylib", "Frameworks/Deep/libleaf.dylib"
KIT_NAME = "@rpath/Kit.framework/Kit"
LOAD = "__attribute__((objc_root_class)) @interface Spy @end\n@implementation Spy\n+ (void)load {}\n@end\n"
_WEAK = "__attribute__((weak)) int shared(void) { return 1; } int (*use)(void) = shared;"


def library(folder: Path, name: str, *flags: str | Path, **more: str) -> Path:
    """Its two hot functions lie on different pages."""
    stem = name.rpartition("/")[2].removesuffix(".dylib")
    cold = "".join(f"_cold{number}: .rept 250\nnop\n.endr\nret\n" for number in range(40))
    hot = [f"_{stem}_{letter}: .rept 250\nnop\n.endr\nret\n" for letter in "ab"]
    source = f".subsections_via_symbols\n.p2align 2\n{cold.join(hot)}"
    sources = {f"{stem}.s": source, **{f"more_{suffix}.{suffix}": text for suffix, text in more.items()}}
    flags = ("-dylib", "-install_name", name, "-undefined", "dynamic_lookup", *flags)
    return link(folder / stem, sources, linker="lld", link_flags=flags)


def build_app(folder: Path) -> Path:
    """The libraries stay in `folder`, to link against."""
    app = folder / "App.app"
    leaf = library(folder, "@loader_path/Deep/libleaf.dylib", c=_WEAK)
    base = library(folder, "@executable_path/Frameworks/libbase.dylib", leaf)
    kit, absent = library(folder, KIT_NAME, base), library(folder, "@rpath/libabsent.dylib")
    flags = [kit, "-weak_library", absent, "-rpath", "/nowhere", "-rpath", "@executable_path/Frameworks"]
    main = link(folder / "App", {"main.c": "int main(void) { return 0; }"}, form="chained", link_flags=flags)
    for path, built in {"App": main, KIT: kit, BASE: base, LEAF: leaf, "Frameworks/libidle.dylib": leaf}.items():
        put(app / path, built.read_bytes(), 0o755)
    for bundle in (app, (app / KIT).parent):
        put(bundle / "Info.plist", plistlib.dumps({"CFBundleExecutable": bundle.stem}))
    return app


def replace_kit(app: Path, built: Path, *flags: str | Path, **more: str) -> None:
    shutil.copy(library(app.parent, KIT_NAME, built.parent / "libbase", *flags, **more), app / KIT)
