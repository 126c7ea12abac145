"""What a CPU's decoder tells the analysis, and what it must be able to do."""

from enum import IntEnum
from typing import NamedTuple, Protocol

from ..code import Functions, References, Uses
from ..code.slot_reads import SlotReads
from ..image.model import Image
from ..macho.commands import Section
from ..support.columns import Column, Ints, Mask
from ..support.records import record


class Ending(IntEnum):
    """What a function's last instruction does."""

    STOPS = 0
    CALLS = 1
    FALLS_THROUGH = 2


@record
class Decoded:
    """Masks have one row per function."""

    references: References
    ending: Column
    code_end: Ints
    """After the last instruction. A branch there has its site four bytes earlier, on either CPU."""
    used_end: Ints
    """Where padding starts."""
    enters_padding: Mask
    """Branches into its own padding, and so runs on into the next function."""
    has_strays: Mask
    """Has code that follows a jump or a return, and that none of its own branches leads to."""
    jumps_indirectly: Mask
    dispatches: Mask
    """Jumps to a sum, with a jump table or without."""
    returns: Mask
    """Has a return or an indirect jump."""
    jumps_out: Mask
    """Has a direct jump to other code, which may return in its place."""
    undecodable: Mask
    is_table: Mask
    """Is nothing but a jump table whose entries count from its user."""
    has_table: Mask
    computes_jumps: Mask
    """Jumps to a sum that no recognised jump table explains."""
    addresses: Uses
    """Addresses that the code forms, as far as a quick look finds them. Used only to pin."""
    summed: Uses
    """Those of them that lie in code, and that it then adds to or subtracts from."""
    unproved_pages: Uses
    """Pages of code, where not every instruction that completes the address was found."""
    unpatchable: Uses
    """Addresses of code that come from a page which cannot be changed."""


@record
class Control:
    """How control passes within some functions. Addresses ascend."""

    instructions: Ints
    """All but padding and traps."""
    stops: Ints
    """The address after each instruction that does not go on to the next."""
    after_call: Ints
    callee: Ints
    """-1 for an indirect call."""
    branch: Ints
    branch_target: Ints


class Skim(NamedTuple):
    """Code as 32-bit tokens that do not depend on where anything lies. It is a guess, good only for fingerprints."""

    exact: Column
    loose: Column
    """The same tokens, without what a small edit is likely to change."""
    lengths: Ints
    """How many each function has."""
    site: Ints
    """Ascending: where it seems to refer to something outside its function."""
    target: Ints


class Room(NamedTuple):
    """For each function, the range that its own code may fill if the starts around it are only labels."""

    low: Ints
    high: Ints
    by_hand: Mask
    """It may be assembly, whose tables can also lead to padding and to other functions."""


class Cpu(Protocol):
    """A module that decodes and patches one instruction set."""

    INSTRUCTION_ALIGNMENT: int
    BRANCH_SIZE: int
    FILLER: int
    NOP: int
    DATA_OFTEN_DECODES: bool
    """Whether data is likely to pass for a whole function, down to its last instruction."""

    def decode(self, image: Image, functions: Functions, has_landing_pads: Mask) -> Decoded: ...

    def control(self, image: Image, starts: Ints, ends: Ints) -> Control: ...

    def skim(self, image: Image, functions: Functions) -> Skim:
        """For consecutive functions of one section."""

    def possible_targets(
        self, image: Image, functions: Functions, doubtful: Mask, found: References
    ) -> tuple[Ints, Ints]:
        """What the doubtful functions would refer to if their bytes were code, and what they would read."""

    def targets_in_data(self, image: Image, section: Section) -> tuple[Ints, Ints]:
        """For a section not known to be code: what any of its bytes would reach, and what its likely code does."""

    def is_linkable(self, image: Image, functions: Functions, found: References) -> Mask:
        """Whether a linker could have made each of these references to another section."""

    def table_targets(self, image: Image, functions: Functions, decoded: Decoded, room: Room) -> Uses:
        """Where jump tables that count from an instruction lead. It errs towards too many."""

    def is_call(self, image: Image, sites: Ints) -> Mask:
        """For the sites of branches."""

    def may_check_distance(self, image: Image, functions: Functions) -> Mask:
        """Whether each of these few may divide a distance by the size of a jump, as control-flow integrity does."""

    def opens_like_code(self, image: Image, starts: Ints, ends: Ints) -> Mask:
        """For ranges that decode, and end as functions do: whether data is unlikely to have done so."""

    def starts_with_jump(self, image: Image, starts: Ints) -> Mask:
        """Whether each looks like an entry of a table of jumps."""

    def reach(self, references: References) -> Ints:
        """How far from its site each target may lie, after any rewrite of the instruction."""

    def patch(self, image: Image, references: References) -> None:
        """Makes the instruction at each site reach its target."""

    def read_targets(self, image: Image, references: References) -> Ints:
        """What the instruction at each site reaches now."""

    def write_branches(self, image: Image, sites: Ints, targets: Ints) -> None: ...

    def read_branches(self, image: Image, sites: Ints) -> Ints:
        """The target of each site that holds what `write_branches` writes, or -1."""

    def header_references(self, image: Image) -> References:
        """The instructions that refer to the Mach header. Refuses if one cannot be proved."""

    def references_to_pages(self, image: Image, low: int, high: int) -> tuple[References, Ints]:
        """The instructions that refer to whole pages of data, and the sites that may or may not."""

    def possible_uses(self, image: Image, low: int, high: int) -> Ints:
        """The sites of instructions that may form an address in a range of data."""

    def stub_slots(self, image: Image, section: Section) -> tuple[Ints, Ints]:
        """The stubs of a section that only jump through a slot, and those slots."""

    def slot_reads(self, image: Image, functions: Functions, has_landing_pads: Mask, slots: Ints) -> SlotReads:
        """Every instruction that may read one of these sorted pointer slots, or form its address."""

    def called_starts(self, image: Image) -> Ints:
        """For code with no function starts: those that `slot_reads` needs, and that calls give away."""
