"""From the names that people give a library to install names."""

import difflib
import re
from collections.abc import Callable, Collection

from ...support import RewriteError, shown, some
from ..tree import composed

_ESSENTIAL = re.compile(
    r"/usr/lib/(system/|swift/|libSystem\.|libobjc\.|libc\+\+(abi)?\.)|@rpath/libswift|.*/libclang_rt\."
    r"|/System/.*/(Core)?Foundation$"
)


def is_essential(install_name: str) -> bool:
    """The C library, the languages' runtimes and the sanitizers, which must be running before any other code."""
    return bool(_ESSENTIAL.match(install_name))


def short_name(install_name: str) -> str:
    return install_name.rpartition("/")[2]


def matches(name: str, install_names: Collection[str]) -> list[str]:
    """The closest kind of match wins: the whole name, then its end or its framework, then a stem such as `libz`."""
    name = composed(name.strip().rstrip("/"))
    tiers: tuple[Callable[[str], bool], ...] = (
        lambda known: known == name,
        lambda known: known.endswith(f"/{name}") or (name.endswith(".framework") and f"/{name}/" in f"/{known}"),
        lambda known: short_name(known).partition(".")[0] == name,
    )
    return next((found for fits in tiers if (found := [it for it in install_names if fits(composed(it))])), [])


def likely_install_names(name: str) -> list[str]:
    stem = short_name(name.rstrip("/")).removesuffix(".framework")
    files = [stem, f"{stem}.dylib", f"{stem}.framework/{stem}"]
    return [name, *(f"{folder}/{file}" for folder in ("@rpath", "@loader_path") for file in files)]


def no_such_library(name: str, install_names: Collection[str]) -> RewriteError:
    known = {short_name(each).casefold(): shown(short_name(each)) for each in install_names if not is_essential(each)}
    wanted = short_name(name.rstrip("/")).casefold().removesuffix(".framework")
    near = [each for each in known if wanted and wanted in each] or difflib.get_close_matches(wanted, known)
    if near:
        advice = f"Did you mean {some([known[each] for each in near])}?"
    else:
        advice = f"Choose from: {some(list(known.values()), 12)}." if known else "It links none that can be lazy."
    return RewriteError(f"it links no library called {shown(name) or repr(name)}. {advice}")


def ambiguous(name: str, install_names: Collection[str]) -> RewriteError:
    return RewriteError(f"{shown(name)} may mean {' or '.join(map(shown, install_names))}. Give the install name.")
