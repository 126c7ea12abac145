"""`verify` catches a timing wrapper that is wrong. Each fault is planted by changing what the pass writes."""

from pathlib import Path

import numpy as np
import pytest

import machorewrite
from machorewrite.passes.instrument import launch_calls, state, timing
from machorewrite.runtime import linking, resource
from machorewrite.runtime.assembler import assemble
from timing import each_cpu, program, sleeper
from verifying import report

ARM64, X86_64 = ("arm64", "ld64", "chained"), ("x86_64", "lld", "opcodes")
MISTAKES = [
    (ARM64, "ldp     x2, x3, [sp, #16]", "ldp x3, x2, [sp, #16]", "changes an argument"),
    (ARM64, "ldp     q6, q7, [sp, #192]", "ldp q6, q7, [sp, #160]", "changes an argument"),
    (ARM64, "ldp     x0, x1, [sp]\n    ldp     q0", "ldp x1, x0, [sp]\nldp q0", "changes a result"),
    (ARM64, "ldr     x16, [x16]\n", "ldr x16, [x16, #8]\n", "does not call its entry's function"),
    (ARM64, "sub     sp, sp, #224", "sub sp, sp, #208", "aligned frame"),
    (ARM64, "ldp     x29, x30, [sp], #16", "ldp x29, x30, [sp], #32", "does not restore the stack"),
    (ARM64, "ldr     x0, [x16, #16]", "ldr x19, [x16, #16]", "changes x19"),
    (ARM64, "ldr     x0, [sp, #80]", "ldr x0, [sp, #72]", "misuses its recorder"),
    (ARM64, "str     x0, [x1, #24]", "str x0, [x1, #32]", "recorder that is not the known one"),
    (X86_64, "mov     rcx, [rsp + 24]", "mov rcx, [rsp + 16]", "changes an argument"),
    (X86_64, "mov     rdi, [rsp]", "mov edi, [rsp]", "moves part of a register"),
    (X86_64, "mov     rax, [rsp]\n", "mov rax, [rsp + 64]\n", "changes a result"),
    (X86_64, "sub     rsp, 208", "sub rsp, 216", "aligned frame"),
    (X86_64, "call    qword ptr [r11]", "call qword ptr [r11 + 8]", "does not call its entry's function"),
    (X86_64, "lock xadd", "xadd", "recorder that is not the known one"),
]


def faults_of(app: Path, out: Path, **options: object) -> str:
    machorewrite.instrument(app, time=True, output=out, **options)
    return report(app, out)


@pytest.mark.parametrize(("kind", "right", "wrong", "fault"), MISTAKES, ids=[f"{m[0][0]} {m[2]}" for m in MISTAKES])
def test_a_mistake_in_the_shared_code(kind, right: str, wrong: str, fault: str, out: Path, monkeypatch) -> None:
    source, assembled = resource(f"time_call-{kind[0]}.s"), linking.assembled
    assert right in source
    code = assemble(source.replace(right, wrong, 1), kind == X86_64)
    monkeypatch.setattr(linking, "assembled", lambda n, x86: bytearray(code) if n == "time_call" else assembled(n, x86))
    with pytest.raises(machorewrite.RewriteError, match=fault):
        machorewrite.instrument(sleeper(kind), time=True, output=out, verify=True)


@each_cpu
def test_wrappers_that_change_places(kind, out: Path, monkeypatch) -> None:
    redirect = timing._redirect
    monkeypatch.setattr(timing, "_redirect", lambda *given: redirect(*given[:-1], np.roll(given[-1], 1)))
    found = faults_of(sleeper(kind), out)
    assert all(text in found for text in ("the entry point reached _main", "_slow", "+[Child load]", "_warm"))


@each_cpu
@pytest.mark.parametrize(
    ("routine", "fault"), [("time_entry", "does not call its own function"), ("open_trace", "not the known one")]
)
def test_code_that_reaches_the_wrong_data(kind, routine: str, fault: str, out: Path, monkeypatch) -> None:
    def mislinked(image, name, address, target):
        return linking.linked(image, name, address, target + 24 * (name == routine))

    monkeypatch.setattr(timing, "linked", mislinked)
    assert fault in faults_of(sleeper(kind), out)


def test_a_missing_unwind_record(out: Path, monkeypatch) -> None:
    monkeypatch.setattr(timing, "add_unwind_record", lambda *_: None)
    assert "an exception would not pass" in faults_of(sleeper(ARM64), out)


def test_imports_in_the_wrong_slots(out: Path, monkeypatch) -> None:
    monkeypatch.setattr(state, "TIMING_IMPORTS", state.TIMING_IMPORTS[::-1])
    assert "does not import _clock_gettime_nsec_np" in faults_of(sleeper(ARM64), out)


def test_a_trace_that_is_shorter_than_it_says(out: Path, monkeypatch) -> None:
    blank = timing.blank_timings
    monkeypatch.setattr(timing, "blank_timings", lambda *given: blank(*given)[:-64])
    assert "does not hold an empty trace" in faults_of(sleeper(ARM64), out)


def test_a_timed_pointer_that_is_no_task(out: Path, monkeypatch) -> None:
    app = program(out.with_name("App"), "void f(void) {} void (*p)(void) = f; int main(void) { return p != f; }", ARM64)
    monkeypatch.setattr(launch_calls, "listed_stages", lambda image: [(("__DATA", "__data"), None)])
    assert "is timed, and is no task's" in faults_of(app, out)
