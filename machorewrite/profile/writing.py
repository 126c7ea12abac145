"""Writes functions as order file lines that outlive the build: by name where there is one, each with a fingerprint."""

from dataclasses import dataclass
from typing import Self
from uuid import UUID

from ..analysis.blocks import digests
from ..code import Functions
from ..image.identity import uuid_of
from ..image.model import Image
from ..inputs.block_comments import Blocks
from ..inputs.order_file import FAMILY, Line, OrderFile, line_text
from ..passes.reorder.pages import count_pages, fewest_pages
from ..results import OrderedSlice
from ..support import counted, shown
from ..support.columns import ints
from ..symbols.fingerprints import fingerprints
from ..symbols.names import Names
from .runs import Run, merged, merged_blocks

# In the next build a shared name means all its functions. OUTLINED_FUNCTION_0 can be in thousands,
# so such a line is left to its fingerprint.
_MOST_NAMESAKES = 16


@dataclass(frozen=True)
class SliceOrder:
    uuid: UUID | None
    lines: list[Line]
    result: OrderedSlice

    @classmethod
    def of(cls, path: str, image: Image, names: Names, runs: list[Run], is_traced: bool) -> Self:
        addresses = merged(runs)
        named = [Line(name) for name in names.at(addresses.tolist())]
        lines = []
        for address, line, found in zip(addresses.tolist(), named, names.resolve(named)):
            if (is_shared := len(found) > 1) and (owner := names.object_of(address)):
                line, found = line._replace(object=owner), [address]
            is_usable = address in found and _reads_back(line)
            line = line._replace(hint=address, needs_hint=len(found) > _MOST_NAMESAKES) if is_shared else line
            lines.append(line if is_usable else Line(b"%#x" % address, address=address))
        functions = Functions.of(image)
        rows = functions.index(addresses)
        size, prints = functions.end[rows] - addresses, fingerprints(image, functions)[rows]
        lines = [
            line._replace(fingerprint=each.tobytes(), fingerprint_arch=image.arch) for line, each in zip(lines, prints)
        ]
        result: OrderedSlice = {
            "image": path, "arch": image.arch, "traces": len(runs) * is_traced, "functions": len(lines),
            "unnamed": sum(line.address is not None for line in lines),
            "pages_now": count_pages(addresses, size), "pages_fewest": fewest_pages(size),
        }  # fmt: skip
        if ranges := merged_blocks(runs):
            cut = ints([row for row, address in enumerate(addresses.tolist()) if address in ranges])
            for row, digest in zip(cut.tolist(), digests(image, functions[rows[cut]])):
                own = ranges[int(addresses[row])]
                lines[row] = lines[row]._replace(blocks=Blocks(digest, own))
                size[row] = sum(end - start for start, end in own)
            result["blocks"] = {"functions": len(cut), "bytes": int(size.sum()), "pages": fewest_pages(size)}
        return cls(uuid_of(image), lines, result)


def order_text(name: str, orders: list[SliceOrder], is_fat: bool) -> bytes:
    text = [f"# Startup functions of {shown(name)}, by first call.".encode()]
    for order in orders:
        arch, traces = order.result["arch"], order.result["traces"]
        text.append(f"# {arch}: {counted(traces, 'trace') if traces else 'a static estimate'}".encode())
        if order.result["unnamed"] and order.uuid:
            text.append(f"# uuid: {str(order.uuid).upper()}".encode())
        for line in order.lines:
            prefix = FAMILY.get(arch, arch) if len(orders) > 1 else ""
            prefix = arch if is_fat and line.address is not None else prefix
            text.append(line_text(line._replace(arch=prefix)))
    return b"\n".join([*text, b""])


def _reads_back(line: Line) -> bool:
    text = b":".join(filter(None, (line.object, line.name))).decode(errors="surrogateescape")
    return OrderFile.parse(text, "").lines == [line]
