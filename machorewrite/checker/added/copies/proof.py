"""Proves new copies, and tells the matching which places they stand for."""

from collections import defaultdict

import numpy as np

from ....support import counted, shown
from ...compare.flow import judge_final_calls
from ...compare.pair import Pair
from ...decoding import arm64, x86_64
from ...decoding.references import Kind, Turn
from ...readers import NOTHING, Column, among, column, distinct, inside, joined, position
from .aside import Aside
from .identity import identify
from .leads import Leads, leads, namesakes
from .steps import Arm64Steps, X86Steps
from .unwinding import Unwinder
from .walk import Ground, Mismatch, Walk


def prove_copies(pair: Pair) -> None:
    if pair.copies:
        _Proof(pair, pair.copies).run()


class _Proof:
    def __init__(self, pair: Pair, aside: Aside) -> None:
        self.pair, self.findings, (self.section, self.binary) = pair, pair.findings, aside
        self.starts = self._within(pair.new.starts)
        self.steps = (Arm64Steps if self.binary.is_arm else X86Steps)(self.binary)
        unwinder, starts = Unwinder(self.binary, pair.after.unwind), set(pair.new_code.starts.tolist())
        self.ground = Ground(self.section, self.steps, unwinder, starts, {}, set(), set())
        if not self.binary.is_arm:
            self._describe_x86()
        self.walk = Walk(self.ground)

    def _within(self, addresses: Column) -> Column:
        return addresses[inside([(self.section.start, self.section.end)], addresses)]

    def _describe_x86(self) -> None:
        pair, code, flow, body = self.pair, self.pair.old_code, self.pair.flow, self.pair.matching.body
        cases: dict[int, list[int]] = defaultdict(list)
        for table, case in zip(flow.cases.anchors.tolist(), body(flow.cases.targets).tolist()):
            cases[table].append(case)
        tables, named = column(cases), code.taken_addresses()
        limits = np.append(named, 1 << 62)[np.searchsorted(named, tables, "right")]
        sizes = np.minimum(limits, code.ends[code.holding(tables)]) - tables
        for table, size, found in zip(body(tables).tolist(), sizes.tolist(), cases.values()):
            # An entry of 0 would lead to the table itself, so zeros at the end are padding.
            entries = self.binary.read(table, max(size, 4 * len(found))).rstrip(b"\0")
            self.ground.tables[table] = -(-len(entries) // 4) * 4, found
        self.ground.data.update(body(joined([tables, column(at for at, _, _ in pair.old.data_in_code)])).tolist())
        turns = pair.new_code.turns
        self.ground.last_calls.update(np.intersect1d(turns.ends[turns.kinds == Turn.CALL], pair.new_code.ends).tolist())

    def run(self) -> None:
        pair, walk = self.pair, self.walk
        calls, formed, held = leads(pair, self.section)
        taken = Leads(joined([formed.before, held.before]), joined([formed.after, held.after]))
        named = list(namesakes(pair, self.section))
        edges = {
            edge
            for each in (calls, taken)
            for edge in zip(each.after.tolist(), pair.matching.body(each.before).tolist())
        }
        walk.follow(sorted(edges | {(at, places[0]) for at, _, places in named if len(places) == 1}))
        fixups = pair.after.fixups
        used = self._within(joined([fixups.targets, column(fixups.initializers()), pair.new_code.targets]))
        strangers = identify(
            walk, self.starts, pair.new_code.starts, {at: places for at, _, places in named}, set(used.tolist())
        )
        self.findings.fail_each(sorted(set(walk.mismatches)), self._described)
        self.findings.fail_each(strangers, lambda at: f"the copy at {at:#x} is like no function")
        entries = np.array(sorted(walk.entries), np.int64).reshape(-1, 2)
        pair.matching.add_copies(entries[:, 0], entries[:, 1], *self._addresses(taken, entries))
        self._check_addresses(formed, taken)
        self._check_starts(entries)
        self._check_last_calls()
        self.findings.fail_each(
            [(at, name) for at, name, places in named if not any((at, place) in walk.entries for place in places)],
            lambda both: f"the symbol {shown(both[1])} at {both[0]:#x} does not name a copy of its function",
        )
        if not (walk.mismatches or strangers):
            self._check_reach()
        self.findings.count("copied instructions", len({at for at, _ in walk.alike}))
        self.findings.changes.append(f"{counted(len(self.starts), 'function')} copied")

    def _addresses(self, taken: Leads, entries: Column) -> Leads:
        """The places of the original whose address is now in a copy. Added records and code count too."""
        pair, code, fixups = self.pair, self.pair.new_code, self.pair.after.fixups
        is_call = inside([(s.start, s.end) for s in pair.new.sections if s.holds_initializers], fixups.slots)
        is_added = np.isin(code.holding(code.sites), pair.matching.added()) & (code.kinds != Kind.PAGE)
        is_added &= ~inside(pair.lazy_code, code.sites)  # A thunk is proved to go back to its hook.
        pointers = self._within(
            joined([fixups.targets[~is_call], code.targets[is_added & (code.kinds == Kind.ADDRESS)]])
        )
        self.findings.fail_each(
            np.setdiff1d(joined([pointers, self._within(code.targets[is_added])]), entries[:, 0]),
            lambda at: f"something leads to {at:#x}, in a copy, that stands for no known place",
        )
        places, counts = np.unique(entries[:, 0], return_counts=True)
        others = entries[among(entries[:, 0], np.intersect1d(np.setdiff1d(pointers, taken.after), places[counts == 1]))]
        origins = np.append(pair.matching.origin, NOTHING)[position(code.starts, others[:, 1])]
        before = joined([taken.before, pair.old_code.starts[origins[origins >= 0]]])
        before, first = np.unique(before, return_index=True)
        return Leads(before, joined([taken.after, others[origins >= 0, 0]])[first])

    def _check_addresses(self, formed: Leads, taken: Leads) -> None:
        """That all takers of an address agree is left to the plain comparison."""
        pair, code, flow = self.pair, self.pair.old_code, self.pair.flow

        def fail(places: Column, why: str) -> None:
            self.findings.fail_each(distinct(places), lambda at: f"the address of {pair.old.place(at)} {why}")

        fail(
            formed.before[among(formed.before, flow.cases.anchors)], "leads to a copy, but a jump table counts from it"
        )
        labels = taken.before[~among(taken.before, code.starts)]
        fail(labels[~flow.jumps_indirectly[code.holding(labels)]], "leads to a copy, but it is no label")
        text = pair.old.section("__TEXT,__text")
        is_odd = (taken.after % 2 > taken.before % 2) & among(taken.before, code.starts) & bool(text and text.alignment)
        fail(taken.before[is_odd], "is now odd, which C++ takes for the mark of a virtual member")
        order = np.lexsort((taken.before, taken.after))
        before, after = taken.before[order], taken.after[order]
        is_merged = (np.diff(after) == 0) & (np.diff(before) != 0) & among(before[1:], code.starts)
        fail(before[1:][is_merged & among(before[:-1], code.starts)], "is now that of another function too")

    def _check_starts(self, entries: Column) -> None:
        if not len(self.pair.old.starts):
            return
        is_entry = among(entries[:, 1], self.pair.new_code.starts)
        self.findings.fail_each(
            np.setdiff1d(entries[is_entry & among(entries[:, 1], self.pair.new.starts), 0], self.starts),
            lambda at: f"the copy at {at:#x} is not a function start",
        )
        self.findings.fail_each(
            np.setdiff1d(np.intersect1d(self.starts, entries[:, 0]), entries[is_entry, 0]),
            lambda at: f"the function start at {at:#x} is in the middle of a copy",
        )

    def _check_last_calls(self) -> None:
        """Assembly may mean such a call to return into the next function. Then that must follow the copy too."""
        if not self.walk.not_followed:
            return
        parted = [edge[1] for edge in self.walk.not_followed if not self.walk.holds(edge)]
        functions = self.pair.matching.origin[self.pair.new_code.holding(column(parted) - 1)]
        judge_final_calls(self.pair, functions[functions >= 0])

    def _check_reach(self) -> None:
        """An x86_64 copy is whole, so it has dead code and data. Nothing that was followed leads there."""
        if self.binary.is_arm:
            words = np.frombuffer(self.binary.content(self.section), "<u4", self.section.size // 4)
            left = self.section.start + 4 * np.flatnonzero(~np.isin(words, arm64.PADDING))
            left = left[~among(left, column(self.walk.reached))]
            self.findings.fail_each(
                left[np.diff(left, prepend=0) != 4], lambda at: f"nothing leads to {self.binary.place(at)}, in a copy"
            )

    def _described(self, mismatch: Mismatch) -> str:
        engine, lines = (arm64 if self.binary.is_arm else x86_64).disassembler(), []
        for title, start in ("old body", mismatch.old), ("copy", mismatch.copy):
            lines.append(f"  {title}:")
            for at, _, mnemonic, operands in engine.disasm_lite(self.binary.read(start, 48), start, 3):
                lines.append(f"  {'>' if at == start else ' '} {at:#x}  {mnemonic} {operands}".rstrip())
        return "\n".join(
            [f"the copy of {self.binary.place(mismatch.old)}, at {mismatch.copy:#x}, {mismatch.what}", *lines]
        )
