"""The few lines that follow a rewrite."""

from collections.abc import Iterator

from ..results import (
    ConvertResult,
    InjectResult,
    InstrumentResult,
    LineNote,
    ReorderResult,
    RewriteResult,
    SignResult,
    SliceResult,
    Verified,
)
from ..text import counted, shown, some


def summary(result: RewriteResult, verbose: bool) -> Iterator[str]:
    verified = {(item["path"], item["part"]): item for item in result["verified"] or ()}
    for image in result["images"]:
        for piece in image["slices"]:
            yield f"{shown(image['path'])} ({piece['arch']})"
            parts = list(_parts(piece, verbose))
            if item := verified.get((image["path"], piece["arch"])):
                parts.append(("verified", _verified(item, verbose)))
            for label, lines in parts:
                for number, line in enumerate(lines):
                    yield f"  {'' if number else label:<8} {line}"
    output = shown(result["output"])
    if result["dry_run"]:
        yield f"Dry run: {output} would {'be written' if result['changed'] else 'not change'}."
    elif result["changed"]:
        yield f"Wrote {output}" + (f" and {shown(result['dsym'])}." if result["dsym"] else ".")
    else:
        yield "Nothing to change." if result["output"] == result["input"] else f"Nothing to change: copied to {output}."
    if result["codesign"]:
        yield "To install or ship it, set IDENTITY to your signing identity and run on a Mac:"
        yield from (f"  {command}" for command in result["codesign"])


def _parts(piece: SliceResult, verbose: bool) -> Iterator[tuple[str, Iterator[str]]]:
    if "skipped" in piece:
        yield "skipped", iter([piece["skipped"]])
    if "convert" in piece:
        yield "fixups", _convert(piece["convert"], verbose)
    yield "rebound", (f"{r['old']} -> {r['new']}: {counted(r['slots'], 'slot')}" for r in piece.get("rebind", ()))
    if "inject" in piece:
        yield "tasks", _inject(piece["inject"])
    if "instrument" in piece:
        yield "hooks", _instrument(piece["instrument"])
    if "reorder" in piece:
        yield "order", _order(piece["reorder"], verbose)
        yield "pages", _pages(piece["reorder"])
    if "sign" in piece:
        yield "signed", _sign(piece["sign"])
    yield "note", iter(piece["notes"])


def _convert(result: ConvertResult, verbose: bool) -> Iterator[str]:
    before, after = result["before"], result["after"]
    if before["form"] == after["form"]:
        yield f"already {after['form']}"
    else:
        kinds = f"{counted(result['rebases'], 'rebase')}, {counted(result['binds'], 'bind')}"
        yield f"{result['converted']:,} converted from {before['form']} to {after['form']} ({kinds})"
        yield (f"tables {before['table_bytes']:,} -> {after['table_bytes']:,} bytes; "
               f"pages dirtied at launch {before['dirty_pages']:,} -> {after['dirty_pages']:,}")  # fmt: skip
    if verbose and result["pointer_format"]:
        yield f"pointer format {result['pointer_format']}, for {result['minimum_os']}"
    for segment in result["segments"] if after["form"] == "chained" else ():
        verdict = "linked at page-in" if segment["page_in_linking"] else f"linked by dyld: {segment['reason']}"
        yield f"{shown(segment['segment'])}: {verdict}"


def _inject(result: InjectResult) -> Iterator[str]:
    for task in result["tasks"]:
        stage = f" for stage {shown(task['stage'])}" if task["stage"] else ""
        verb = "is already in" if not task["added"] else "deferred to" if task["deferred"] else "added to"
        yield f"{task['task']} {verb} {task['section']}{stage}"
    yield from (f"stage {shown(stage)} now runs before main" for stage in result["run_stages"])


def _instrument(result: InstrumentResult) -> Iterator[str]:
    if result["already_applied"]:
        yield "already instrumented"
        return
    yield f"{result['hooked']:,} of {counted(result['functions'], 'function')} record their first call"
    yield from (f"{count:,} skipped, as {reason}" for reason, count in result["skipped"].items())


def _order(result: ReorderResult, verbose: bool) -> Iterator[str]:
    if result["already_applied"]:
        yield "already applied"
        return
    yield (f"{result['matched']:,} of {counted(result['lines'], 'line')} matched; "
           f"{result['functions_moved']:,} of {counted(result['functions'], 'function')} moved")  # fmt: skip
    yield from line_notes("unknown", result["unknown"], verbose)
    yield from line_notes("pinned", result["pinned"], verbose)
    yield from line_notes("not honoured", result["not_honoured"], verbose)


def line_notes(verdict: str, notes: list[LineNote], verbose: bool) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for note in notes:
        by_reason.setdefault(note["reason"], []).append(note["line"])
    for reason, lines in by_reason.items():
        short = [line if len(line) <= 40 else line[:37] + "..." for line in lines]
        yield f"{len(lines):,} {verdict}, as {reason}:" + ("" if verbose else f" {some(short, 2)}")
        yield from (f"  {line}" for line in lines if verbose)


def _pages(result: ReorderResult) -> Iterator[str]:
    yield (f"startup code {result['pages_before']:,} -> {result['pages_after']:,} pages of 16 KiB "
           f"(fewest possible {result['pages_fewest']:,})")  # fmt: skip
    if result["branches_left"]:
        branches = counted(result["branches_left"], "branch", "branches")
        yield f"{branches} left at old entries, on {counted(result['branch_pages'], 'page')}"


def _sign(result: SignResult) -> Iterator[str]:
    extras = {"entitlements": result["entitlements"], "hardened runtime": result["hardened_runtime"]}
    kept = [name for name, present in extras.items() if present]
    yield f"ad hoc as {result['identifier']}" + (f", with {' and '.join(kept)}" if kept else "")


def _verified(item: Verified, verbose: bool) -> Iterator[str]:
    yield "matches the original" if item["compared"] else "follows the loader's rules, but was not compared"
    if unproved := {each["address"] for each in item["unproved"]}:
        yield f"could not prove {counted(len(unproved), 'function')}" + (":" if verbose else ". Give -v to list them.")
    if verbose:
        for each in item["unproved"]:
            yield f"  {each['function'] or 'function'} ({each['address']:#x}): {each['reason']}"
        yield from item["warnings"]
