"""Compares what LLVM reads from a dSYM before and after a rewrite."""

import json
import re
import subprocess
from bisect import bisect_left
from collections import Counter
from itertools import pairwise

import machorewrite
from copied import copied_places
from harness import image_of, need

SYMBOLIZER, DWARFDUMP = "llvm-symbolizer-19", "llvm-dwarfdump-19"


def dwarf_file(dsym):
    return next((dsym / "Contents/Resources/DWARF").iterdir()) if dsym.is_dir() else dsym


def frames(dsym, arch, addresses):
    """For each address, its function, file, line and column, from the innermost inlined frame outwards."""
    need(SYMBOLIZER)
    command = [SYMBOLIZER, "--inlines", "--output-style=JSON", f"--default-arch={arch}", f"--obj={dwarf_file(dsym)}"]
    done = subprocess.run(command, input="\n".join(map(hex, addresses)), capture_output=True, text=True, check=True)
    answers = [json.loads(line)["Symbol"] for line in done.stdout.splitlines()]
    return [[(f["FunctionName"], f["FileName"], f["Line"], f["Column"]) for f in answer] for answer in answers]


def complaints_about(dsym):
    """What `--verify` reports, counted by kind."""
    need(DWARFDUMP)
    done = subprocess.run([DWARFDUMP, "--verify", dwarf_file(dsym)], capture_output=True, text=True, errors="replace")
    found = re.findall(r"^(?:error|warning): .*", done.stdout + done.stderr, re.MULTILINE)
    return Counter(re.sub(r"0x[0-9a-f]+|\d+", "N", line) for line in found)


def locations(dsym, arch):
    """For each entry's offset, where its variable is: ranges with an expression, or one expression with no range."""
    need(DWARFDUMP)
    command = [DWARFDUMP, "--debug-info", f"--arch={arch}", dwarf_file(dsym)]
    text = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    found = {}
    for entry in text.split("\n\n"):
        if location := re.search(r"DW_AT_location\t\((.*?)\)\n?(?=\s+DW_AT_|$)", entry, re.DOTALL):
            ranges = re.findall(r"\[(0x\w+), (0x\w+)\): (.*)", location[1])
            found[entry.split(":")[0].strip()] = [(int(a, 16), int(b, 16), e) for a, b, e in ranges] or location[1]
    return found


def translated(address_map, arch, addresses):
    result = machorewrite.translate(address_map, addresses, to="rewritten", arch=arch)
    return [row["translated"] for row in result["addresses"]]


def map_faults(address_map, arch, old, new):
    """Ranges that share a new address, and functions that do not translate to where their symbols went, and back."""
    (entry,) = [entry for entry in json.loads(address_map.read_text())["images"] if entry["arch"] == arch]
    places = sorted((start, start + size) for _, size, start in entry["ranges"])
    faults = [f"two ranges at {second[0]:#x}" for first, second in pairwise(places) if first[1] > second[0]]
    before, after = image_of(old, arch), image_of(new, arch)
    starts = list(before.function_starts)
    moved = dict(zip(starts, translated(address_map, arch, starts)))
    faults += [f"{start:#x} is missing" for start in starts if moved[start] is None]
    symbols = after.symbols
    faults += [name for name, address in before.symbols.items() if moved.get(address) not in (None, symbols[name])]
    found = [start for start in starts if moved[start] is not None]
    back = machorewrite.translate(address_map, [moved[start] for start in found], arch=arch)["addresses"]
    return faults + [f"{start:#x} does not come back" for start, row in zip(found, back) if row["translated"] != start]


def lost_locations(old, new, arch, address_map):
    """The entries whose variable is somewhere else at the first or last byte of one of its ranges."""
    before, after, lost = locations(old, arch), locations(new, arch), []
    assert before and before.keys() == after.keys()
    points = {point for value in before.values() for point in _addresses_in(value)}
    moved = dict(zip(points, translated(address_map, arch, list(points))))
    for offset, value in before.items():
        if isinstance(value, str):
            expected = _ADDRESS.sub(lambda match: hex(moved[int(match[0], 16)] or int(match[0], 16)), value)
            is_kept = after[offset] == expected
        else:
            pieces = after[offset] if isinstance(after[offset], list) else []
            is_kept = all(
                any(a <= moved[point] < b and _ADDRESS.sub("", e) == _ADDRESS.sub("", expression) for a, b, e in pieces)
                for low, high, expression in value
                for point in (low, high - 1)
                if low < high and moved[point] is not None
            )
        lost += [] if is_kept else [offset]
    return lost


def assert_copies_are_described(binary, arch, old, new, address_map, old_body_step=1):
    """Every address of a copy answers as the one that it stands for, and old bodies keep their answers."""
    text, step = image_of(binary, arch).section("__text"), 4 if arch == "arm64" else 1
    bodies = range(text.address, text.address + text.size, step * old_body_step)
    copied = copied_places(address_map) + copied_places(address_map, "added")
    pairs = [*copied, *zip(bodies, translated(address_map, arch, bodies))]
    before, after = (frames(dsym, arch, side) for dsym, side in zip((old, new), zip(*pairs)))
    assert max(map(len, before[: len(copied)])) > 1, "the copies have inlined frames"
    wrong = [(*map(hex, pair), was, now) for pair, was, now in zip(pairs, before, after) if was != now]
    assert not wrong[:3], f"{len(wrong)} of {len(pairs)}"
    assert not complaints_about(new) - complaints_about(old)

    before, after, places = locations(old, arch), locations(new, arch), sorted(copied)
    assert before.keys() == after.keys()
    checked = 0
    for offset, ranges in before.items():
        for low, high, expression in ranges if isinstance(ranges, list) else ():
            inside = places[bisect_left(places, (low,)) : bisect_left(places, (high,))]
            found = (
                [(a, b) for a, b, e in after[offset] if _ADDRESS.sub("", e) == _ADDRESS.sub("", expression)]
                if inside
                else []
            )
            assert all(any(a <= place < b for a, b in found) for _, place in inside[:1] + inside[-1:]), offset
            checked += bool(inside)
    assert checked
    return len(copied)


_ADDRESS = re.compile(r"(?:(?<=DW_OP_addr )|(?<=DW_OP_const8u ))0x\w+")


def _addresses_in(value):
    if isinstance(value, str):
        return [int(address, 16) for address in _ADDRESS.findall(value)]
    return [point for low, high, _ in value for point in (low, high - 1)]
