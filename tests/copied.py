"""Makes copies of seeded random blocks, and reads from the address map what each stands for."""

import json
import random
from bisect import bisect_right

import machorewrite
from harness import image_of, run_tool, write_order
from machorewrite.analysis.blocks import digests
from machorewrite.code import Functions
from machorewrite.image.model import Image
from machorewrite.inputs.block_comments import Blocks, comment_text, united
from machorewrite.macho.fat import read_slices


def random_block_lines(binary, seed, share=0.85):
    """Every function of the arm64 slice, with its entry and about this share of its stretches of a few words."""
    [piece] = [piece for piece in read_slices(memoryview(binary.read_bytes())) if piece.arch == "arm64"]
    image, generator = Image(piece.data), random.Random(seed)
    functions = Functions.of(image)
    functions = functions[functions.movable]
    for start, size, digest in zip(functions.start.tolist(), functions.size.tolist(), digests(image, functions)):
        step = 4 * generator.randint(2, 6)
        ran = [(at, min(at + step, size)) for at in range(0, size, step) if not at or generator.random() < share]
        yield f"{start:#x} # {comment_text(Blocks(digest, united(ran))).decode()}"


def copy_everything(binary, folder, arch, seed=None, **options):
    """Whole with no seed. Writes `New` and `map.json`, and returns what `reorder` says of the copies."""
    lines = map(hex, image_of(binary, arch).function_starts) if seed is None else random_block_lines(binary, seed)
    outputs = {"output": folder / "New", "address_map": folder / "map.json"}
    result = machorewrite.apply(
        binary, order=write_order(folder, lines), copy=seed is None, archs=[arch], **outputs, **options
    )
    return next(piece["reorder"]["copies"] for piece in result["images"][0]["slices"] if piece["arch"] == arch)


def copied_places(address_map, kind="copies"):
    """Pairs of an original address and one that stands for it: each word on arm64, and each byte on x86_64."""
    [image] = json.loads(address_map.read_text())["images"]
    step = 1 if image["arch"] == "x86_64" else 4
    return [(old + at * (kind == "copies"), new + at) for old, size, new in image[kind] for at in range(0, size, step)]


def frame_rules(binary, addresses):
    """The row that LLVM works out from `__eh_frame` for each address, or None."""
    rows = {0: None}
    for record in run_tool("llvm-dwarfdump-19", "--eh-frame", binary).split(" FDE cie=")[1:]:
        rows.setdefault(int(record.split("...")[1].split()[0], 16), None)
        lines = [line.strip().split(": ", 1) for line in record.splitlines() if line.startswith("  0x")]
        rows |= {int(address, 16): rule for address, rule in lines}
    starts = sorted(rows)
    return [rows[starts[bisect_right(starts, address) - 1]] for address in addresses]
