"""What the x86_64 decoder makes of each shape of function."""

import numpy as np
import pytest

from harness import image_of, link
from machorewrite.arch.x86_64 import decode
from machorewrite.code import Functions
from machorewrite.image.model import Image

TRAITS = ("undecodable", "enters_padding", "has_strays", "has_table", "jumps_indirectly")
DISPATCH = "leaq 2f(%rip), %rcx; movslq (%rcx,%rdi,4), %rax; addq %rcx, %rax; jmpq *%rax"
SHAPES = {
    "plain": ("testl %edi, %edi; je 1f; ret; nop; 1: xorl %eax, %eax; ret; int3", ""),
    "one_zero_of_padding": ("ret; .byte 0", ""),
    "takes_own_address": ("1: leaq 1b(%rip), %rax; ret", ""),
    "no_instruction": ("ret; .byte 0x06, 0x06", "undecodable"),
    "cut_short": ("ret; .byte 0x48", "undecodable"),
    "zeros_in_code": (".byte 0, 0; ret", "undecodable"),
    "narrow_branch": (".byte 0x66, 0xc7, 0xf8, 0x00, 0x10; ret; nop", "undecodable"),
    "reads_itself": ("movl 1f(%rip), %eax; 1: ret", "undecodable"),
    "takes_a_label": ("1: nop; 2: leaq 2b(%rip), %rax; ret", "undecodable"),
    "enters_an_instruction": ("je 1f+1; 1: movl $1, %eax; ret", "undecodable"),
    "reads_the_counter": ("call 1f; 1: popq %rax; ret", "undecodable"),
    "enters_padding": ("je 1f; ret; 1: nop", "enters_padding"),
    "stray": ("ret; nop; xorl %eax, %eax; ret", "has_strays"),
    "switch": (f"{DISPATCH}; 1: ret; 2: .long 1b-2b, 1b-2b", "has_strays has_table jumps_indirectly"),
    "enters_its_table": (
        f"je 2f; {DISPATCH}; 1: ret; .fill 111, 1, 0x90; 2: .long 1b-2b",
        "undecodable enters_padding has_strays has_table jumps_indirectly",
    ),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory: pytest.TempPathFactory) -> dict[str, set[str]]:
    source = "".join(f".globl _{name}\n_{name}: {body}\n" for name, (body, _) in SHAPES.items())
    path = link(tmp_path_factory.mktemp("bodies") / "lib", {"lib.s": source}, arch="x86_64", link_flags=["-dylib"])
    image, symbols = Image(memoryview(path.read_bytes())), image_of(path).symbols
    functions = Functions.of(image)
    decoded = decode(image, functions, np.zeros(len(functions), bool))
    rows = functions.index(np.array([symbols[f"_{name}"] for name in SHAPES]))
    return {name: {trait for trait in TRAITS if getattr(decoded, trait)[row]} for name, row in zip(SHAPES, rows)}


@pytest.mark.parametrize("name", SHAPES)
def test_traits(name: str, found: dict[str, set[str]]) -> None:
    assert found[name] == set(SHAPES[name][1].split())
