"""Real static libraries against their relinks, and real dSYMs against dsymutil."""

import random
import subprocess
from collections import Counter
from pathlib import Path

from corpus import build, wild
from truth.libraries import Library, link_command, link_library

from ..pages import random_order
from .measuring import Bench, Command, cost_of, megabytes

DSYMUTIL = "dsymutil-19"
SHARES_OF_LLD = {("skia", "arm64"): 2, ("skia", "x86_64"): 2.5, ("z3", "arm64"): None}
WITH_DEBUG_INFORMATION = Library("tor-openssl", "arm64", "lld")


def relinks(bench: Bench) -> None:
    for (name, arch), share in SHARES_OF_LLD.items():
        binary, order, linkers = _linked(bench, Library(name, arch, "lld"))
        title = f"{name}, {arch}, {megabytes(binary):.1f} MB"
        costs = bench.compare(title, {"reorder": bench.reorder(binary, order)} | linkers)
        bench.hold("share of lld's time", costs["reorder"].seconds / costs["lld"].seconds, share)
        bench.hold("share of ld64's time", costs["reorder"].seconds / costs["ld64"].seconds)
        bench.hold_memory("reorder", costs["reorder"], binary)


def release_step(bench: Bench) -> None:
    binary, order, linkers = _linked(bench, WITH_DEBUG_INFORMATION)
    cost_of([DSYMUTIL, "--flat", binary, "-o", dwarf := binary.with_suffix(".dwarf")])
    commands = {
        "reorder with its dSYM": bench.with_dsym(binary, order, dwarf),
        "lld": linkers["lld"],
        "dsymutil": [DSYMUTIL, "--flat", bench.out, "-o", bench.folder / "out.dwarf"],
    }
    title = f"{WITH_DEBUG_INFORMATION.name}, {megabytes(binary):.1f} MB with a dSYM of {megabytes(dwarf):.1f} MB"
    ours, link, dsymutil = bench.compare(title, commands).values()
    bench.hold("share of the relink and dsymutil", ours.seconds / (link.seconds + dsymutil.seconds))
    bench.hold_memory("reorder", ours, binary, dwarf)


def dsyms(bench: Bench) -> None:
    for name in ("expo-core-ios", "nativescript-ios"):
        binary, dwarf, order = wild.fetch(name), wild.fetch(f"{name}-dsym"), bench.folder / f"{name}.order"
        order.write_text(random_order(binary, "arm64", 10))
        commands = {
            "reorder": bench.reorder(binary, order),
            "reorder with its dSYM": bench.with_dsym(binary, order, dwarf),
            "dsymutil --update": [DSYMUTIL, "--update", "--flat", dwarf, "-o", bench.folder / "out.dwarf"],
        }
        title = f"{name}, {megabytes(binary):.1f} MB with a dSYM of {megabytes(dwarf):.1f} MB"
        alone, both, update = bench.compare(title, commands).values()
        bench.hold("time added, as a share of dsymutil's", (both.seconds - alone.seconds) / update.seconds, 0.4)
        bench.hold_memory("reorder", both, binary, dwarf)


def _linked(bench: Bench, library: Library) -> tuple[Path, Path, dict[str, Command]]:
    """The library, a random tenth of the functions that have a name of their own, and each linker's relink."""
    link = link_library(library, bench.folder)
    listing = subprocess.check_output(["llvm-nm-19", "-m", "--defined-only", link.binary], text=True).splitlines()
    names = Counter(line.split()[-1] for line in listing if "(__TEXT,__text)" in line)
    unique, order = [name for name, count in names.items() if count == 1], link.binary.with_suffix(".order")
    order.write_text("\n".join(random.Random(0).sample(unique, len(unique) // 10)))
    flags = ["-order_file", order, "-o", bench.out]
    linkers = {name: link_command(Library(library.name, library.arch, name), *link.inputs) for name in build.LINKERS}
    return link.binary, order, {name: [*command, *flags] for name, command in linkers.items()}
