"""Each rule of the analysis has a case that holds with it and fails without it, and each pin reason is asserted."""

import re
from pathlib import Path

import pytest

import loader
import machorewrite
from harness import image_of, patched, write_order
from harness.commands import DOCS
from machorewrite.analysis.pins import Reason
from reordering import bytes_at, codes, fillers, output_of, probe_program, reorder, scrambled
from rule_cases import CALLS_SEVEN, CASES, VARIANTS, Case
from switching import RULES, without
from tracing import instrument

_SECTION_FLAGS, _S_DTRACE_DOF = 64, 15


def build(case: Case, folder: Path) -> Path:
    source = fillers("a", case.arch) + case.source.replace(";", "\n") + "\n.text\n" + fillers("b", case.arch)
    flags = ["-headerpad", "0x4000" if case.unhooked else "0x400"]
    program = probe_program(folder, source, arch=case.arch, linker=case.linker, link_flags=flags)
    # No assembler directive gives a section this type: the linker makes it from DTrace's own output.
    if (header := (data := program.read_bytes()).find(b"__dof_x\0")) > 0:
        program.write_bytes(patched(data, header + _SECTION_FLAGS, bytes([_S_DTRACE_DOF])))
    return program


def distances(program: Path, names: str) -> list[int]:
    symbols = image_of(program).symbols
    return [symbols[name] - symbols[names.split()[0]] for name in names.split()]


def check(case: Case, program: Path) -> None:
    out = program.with_name("out")
    if case.pinned or case.free:
        assert codes(reorder(program, [*case.pinned, *case.free.split()], out)["pinned"]) == case.pinned
    outputs = list(scrambled(program))
    for output in outputs:
        assert output_of(output) == case.prints + "\n"
        assert distances(output, case.together) == distances(program, case.together)
    if case.parted:
        assert any(distances(output, case.parted) != distances(program, case.parted) for output in outputs)
    if case.unhooked:
        assert instrument(program, out)["hooked"]
        before, after = image_of(program), image_of(out)
        for name in case.unhooked.split():
            assert bytes_at(after, after.symbols[name], 4) == bytes_at(before, before.symbols[name], 4)


@pytest.mark.parametrize("rule", RULES)
def test_the_case_needs_its_rule(rule: str, tmp_path: Path) -> None:
    case = CASES[rule]
    program = build(case, tmp_path)
    assert output_of(program) == case.prints + "\n"
    check(case, program)
    with without(rule), pytest.raises((AssertionError, loader.LoaderError, machorewrite.RewriteError)):
        check(case, program)


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name: str, tmp_path: Path) -> None:
    check(VARIANTS[name], build(VARIANTS[name], tmp_path))


def test_the_pin_list_gives_its_own_reason(out: Path) -> None:
    program = build(Case(CALLS_SEVEN, "7 8"), out.parent)
    pins = write_order(out.parent, ["_seven"], "pins")
    assert codes(reorder(program, ["_seven", "_a3"], out, pin=pins)["pinned"]) == {"_seven": "user"}


def test_every_reason_is_asserted_and_documented() -> None:
    every = {reason.name.lower().replace("_", "-") for reason in Reason}
    assert {code for case in CASES.values() for code in case.pinned.values()} | {"user"} == every
    assert set(re.findall(r"^\| `([a-z-]+)` \|", (DOCS / "safety.md").read_text("utf-8"), re.MULTILINE)) == every
