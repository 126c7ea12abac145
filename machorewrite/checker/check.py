"""Runs the checks on one slice, or on two versions of it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ..support import RewriteError, progress
from .added.copies.proof import prove_copies
from .alone import rules, tables
from .alone.signature import signature_faults
from .compare.biased import compare_biased
from .compare.code import compare_code
from .compare.commands import compare_commands
from .compare.data import compare_data
from .compare.encryption import encryption_faults
from .compare.flow import compare_flow
from .compare.hooks import compare_hooks
from .compare.offsets import compare_offsets
from .compare.pair import Pair
from .compare.pointers import compare_exports, compare_fixups, compare_initializers
from .compare.symbols import compare_symbols
from .compare.unreached import compare_unreached
from .compare.unwind import compare_unwind
from .findings import Expectations, Findings
from .readers import Side
from .readers.binary import MH_BUNDLE, MH_DYLIB, MH_EXECUTE, Binary
from .readers.container import LC, Broken, Slice
from .readers.fat import WIDE_GAP

_COMPARISONS = (
    ("copies", prove_copies),
    ("load commands", compare_commands),
    ("code", compare_code),
    ("control flow", compare_flow),
    ("constants and prefixes", compare_unreached),
    ("addresses inside functions", compare_biased),
    ("hooks", compare_hooks),
    ("offsets", compare_offsets),
    ("fixups", compare_fixups),
    ("initializers", compare_initializers),
    ("exports", compare_exports),
    ("unwind records", compare_unwind),
    ("data", compare_data),
    ("symbols", compare_symbols),
)


def check_slice(original: Slice | None, rewritten: Slice, expected: Expectations) -> Findings:
    findings = _check_contents(original, rewritten, expected)
    for text in rewritten.layout_warnings:
        if original and text in original.layout_warnings:
            findings.warnings.append(f"{text}, as in the original")
        else:
            # A slice with a payload keeps its offset, however much the one before it shrinks.
            (findings.faults if original and text != WIDE_GAP else findings.warnings).append(text)
    return findings


def _check_contents(original: Slice | None, rewritten: Slice, expected: Expectations) -> Findings:
    findings = Findings()
    if not rewritten.is_supported:
        if original and original.data != rewritten.data:
            findings.faults.append("it changed, and only arm64 and x86_64 can be compared")
        findings.skipped = True
        return findings
    after = _check_rules(rewritten, findings)
    if not (original and after):
        return findings
    if original.data == rewritten.data:
        findings.compared = True
        return findings
    inherited = Findings()
    before = _check_rules(original, inherited)
    if not before:
        findings.faults.append(f"the original cannot be read: {inherited.faults[-1]}")
        return findings
    # A rewrite is not to blame for what the original did, and is to blame for any warning that it brings in.
    known, everything = {*inherited.faults, *inherited.warnings}, findings.faults + findings.warnings
    chosen = list(rules.minimum_os_warnings(after.binary))  # By --min-os.
    everything = [text for text in everything if text not in chosen]
    findings.faults = [text for text in everything if text not in known or text.startswith("the signature")]
    findings.warnings = [f"{text}, as in the original" for text in everything if text not in findings.faults] + chosen
    with _reading(findings):
        pair = Pair(before, after, expected, findings)
        for done, (what, compare) in enumerate(_COMPARISONS):
            progress.report(f"Comparing {what}", done, len(_COMPARISONS))
            compare(pair)
        findings.compared = True
    return findings


def _check_rules(piece: Slice, findings: Findings) -> Side | None:
    progress.report("Checking the loader's rules")
    with _reading(findings):
        binary = Binary(piece)
        if binary.filetype not in (MH_EXECUTE, MH_DYLIB, MH_BUNDLE):
            raise RewriteError(
                "dyld does not load this kind of file. Give an executable, a dynamic library or a bundle."
            )
        if any(command.fields("3I")[2] for command in binary.all(LC.ENCRYPTION_INFO_64)):
            raise RewriteError("it is encrypted. Give the build from before the App Store.")
        for check in rules.command_faults, rules.segment_faults, rules.section_faults, tables.table_faults:
            findings.faults += check(binary)
        findings.faults += encryption_faults(binary)
        misaligned = [(text, rules.sdk_from(binary, rules.YEAR_2018)) for text in tables.misaligned_tables(binary)]
        for text, is_enforced in [*rules.gated_rules(binary), *misaligned]:
            if is_enforced:
                findings.faults.append(text)
            else:
                findings.warnings.append(f"{text}, which dyld allows only for its SDK or an older one")
        findings.warnings += [*rules.minimum_os_warnings(binary), *tables.tool_warnings(binary)]
        findings.faults += signature_faults(binary)
        side = Side(binary)
        findings.faults += rules.fixup_faults(binary, side.fixups)
        return side
    return None


@contextmanager
def _reading(findings: Findings) -> Iterator[None]:
    try:
        yield
    except Broken as error:
        findings.faults.append(str(error))
    except (struct.error, LookupError, ValueError, OverflowError, MemoryError, RuntimeError):
        findings.faults.append("a table is truncated, or holds a value out of range")
