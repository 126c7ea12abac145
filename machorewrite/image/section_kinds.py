"""What a section may hold, where its flags do not say."""

from ..macho import commands, eh_frame, unwind
from ..macho.commands import Section, Segment
from ..macho.lsda import COPIED_TABLES
from ..support.columns import ints

# Compilers and linkers decide what these hold, and so does this tool for its own.
_KNOWN_NAMES = (
    "__const", "__data", "__cstring", "__ustring", "__cfstring", "__got", "__auth_got", "__auth_ptr", "__static_data",
    "__unwind_info", "__eh_frame", "__gcc_except_tab", "__info_plist", "__entitlements", "__ents_der", "__dyld",
    "__program_vars", "__crash_info", "__interpose", "__bss", "__common", "__literals", "__trace_state",
    "__time_state", COPIED_TABLES,
)  # fmt: skip
COPIES = "__text_copies"
LAZY_DATA, LAZY_CODE = "__lazy_data", "__lazy_code"
"""Each is followed by a number."""
_KNOWN_PREFIXES = ("__objc_", "__swift", "__constg_swift", "__llvm_prf", "__llvm_cov", "__sancov_", "__asan_")
_PLAIN_TYPES = (commands.S_REGULAR, commands.S_COALESCED)
INERT_SEGMENTS = ("__LLVM", "__LLVM_COV", "__DWARF")
_PAST_THE_END = 2
"""ld64 ends the last record one byte after its function."""


def is_custom(section: Section) -> bool:
    """Whether the program named it, and so may have put anything there."""
    is_known = section.sectname in _KNOWN_NAMES or section.sectname.startswith((*_KNOWN_PREFIXES, LAZY_DATA))
    return section.type in _PLAIN_TYPES and not is_known and section.segname not in INERT_SEGMENTS


def is_flagged_code(section: Section) -> bool:
    return section.has_instructions or section.sectname == "__text"


def executable_sections(segments: list[Segment]) -> list[Section]:
    runnable = [segment for segment in segments if segment.initprot & commands.VM_PROT_EXECUTE]
    return [section for segment in runnable for section in segment.sections if section.size and not section.is_zerofill]


def unflagged_code(file: memoryview) -> set[str]:
    """The labels of sections that only unwind records show to be code. ld64 leaves a custom section's flags empty."""
    segments = [command for command in commands.read_commands(file)[1] if isinstance(command, Segment)]
    sections = executable_sections(segments)
    if not (candidates := [section for section in sections if is_custom(section) and not is_flagged_code(section)]):
        return set()
    base = next(segment.vmaddr for segment in segments if segment.fileoff == 0 and segment.filesize)
    described = []
    for section in sections:
        content = file[section.offset : section.offset + section.size]
        if section.sectname == "__unwind_info":
            compact = unwind.read_unwind_info(content)
            described.append(base + compact.start[compact.encoding != 0])
            # A record may have been folded into the one before it, but the last still marks where it ends.
            if compact.encoding[-1:].any():
                described.append(ints([base + compact.end - _PAST_THE_END]))
        elif section.sectname == "__eh_frame":
            described.append(section.addr + eh_frame.read_frames(bytes(content)).function.target)
    return {s.label for s in candidates if any(((at >= s.addr) & (at < s.end)).any() for at in described)}
