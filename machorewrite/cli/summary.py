"""The few lines that follow a rewrite."""

from collections import Counter
from collections.abc import Iterator

from ..passes import PASSES, Lines, SliceResult
from ..results import RewriteResult, Unproved, Verified
from ..support import counted, shown


def summary(result: RewriteResult, verbose: bool) -> Iterator[str]:
    verified = {(item["path"], item["part"]): item for item in result["verified"] or ()}
    for image in result["images"]:
        for piece in image["slices"]:
            yield f"{shown(image['path'])} ({piece['arch']})"
            previous = ""
            for label, line in _lines(piece, verified.get((image["path"], piece["arch"])), verbose):
                yield f"  {'' if label == previous else label:<8} {line}"
                previous = label
    output = shown(result["output"])
    if result["dry_run"]:
        yield f"Dry run: {output} would {'be written' if result['changed'] else 'not change'}."
    elif result["changed"]:
        yield f"Wrote {' and '.join([output, *map(shown, result['dsyms'])])}."
    else:
        yield "Nothing to change." if result["output"] == result["input"] else f"Nothing to change: copied to {output}."
    yield from (f"Signed {shown(path)} with codesign." for path in result["codesigned"])
    if result["codesign"]:
        yield "To install or ship it, set IDENTITY to your signing identity and run on a Mac:"
        yield from (f"  {command}" for command in result["codesign"])


def _lines(piece: SliceResult, verified: Verified | None, verbose: bool) -> Lines:
    if "skipped" in piece:
        yield "skipped", piece["skipped"]
    for kind in PASSES:
        if kind.name in piece:
            yield from kind.summary(piece.get(kind.name), verbose)
    yield from (("note", note) for note in piece["notes"])
    if verified:
        verdict = "matches the original" if verified["compared"] else "follows the loader's rules, but was not compared"
        lines = [verdict, *unproved(verified["unproved"], verbose), *(verified["warnings"] if verbose else ())]
        yield from (("verified", line) for line in lines)


def unproved(items: list[Unproved], verbose: bool) -> Iterator[str]:
    if not items:
        return
    count = counted(len({item["address"] for item in items}), "function")
    yield f"could not prove {count}" + (":" if verbose else ". Give -v to list them.")
    if verbose:
        yield from (f"  {item['function'] or 'function'} ({item['address']:#x}): {item['reason']}" for item in items)
    else:
        yield from (f"  {n:,}: {reason}" for reason, n in Counter(item["reason"] for item in items).most_common())
