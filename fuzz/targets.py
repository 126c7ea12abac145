"""Each target takes a scratch folder, and returns its seeds and a function that tries one input."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import machorewrite
from machorewrite import RewriteError
from machorewrite.dsym.collection import open_dsyms
from machorewrite.image.debug_file import DebugFile
from machorewrite.image.model import Image
from machorewrite.inputs import trace as traces
from machorewrite.inputs.order_file import OrderFile
from machorewrite.macho import eh_frame, fat, linkedit, trie, unwind
from machorewrite.macho.linkedit import OPCODE_TABLES, Table
from machorewrite.passes.declaration import Job
from machorewrite.passes.pipeline import rewrite_file
from machorewrite.passes.reorder import Reorder

from . import seeds

_PATCH = struct.Struct("<HBB4s")


class Target(NamedTuple):
    seeds: Sequence[bytes]
    run: Callable[[bytes], object]
    describe: Callable[[bytes], str] = repr
    mutate: Callable[[bytes, int, int], bytes] | None = None


class Victim(NamedTuple):
    path: Path
    offsets: Sequence[int]


def patching(folder: Path, victims: list[Victim], run: Callable[[Path, Path], object]) -> Target:
    """Offsets in a Mach-O file must stay put, so the input is a choice of file and then a list of patches to it."""
    contents = [victim.path.read_bytes() for victim in victims]

    def decode(data: bytes) -> tuple[int, dict[int, bytes]]:
        choice, patches = sum(data[:1]) % len(victims), {}
        offsets = victims[choice].offsets
        for spot, kind, step, value in _PATCH.iter_unpack(data[1 : 1 + (len(data) - 1) // _PATCH.size * _PATCH.size]):
            offset = offsets[spot % len(offsets)]
            old = contents[choice][offset]
            forms = [value[:1], value[:2], value, value * 2, bytes(4), b"\xff" * 4,
                     bytes([old ^ 1 << step % 8]), bytes([(old + step % 17 - 8) % 256])]  # fmt: skip
            patches[offset] = forms[kind % len(forms)]
        return choice, patches

    def attempt(data: bytes) -> None:
        choice, patches = decode(data)
        content = bytearray(contents[choice])
        for offset, patch in patches.items():
            content[offset : offset + len(patch)] = patch
        (folder / "input").write_bytes(content)
        run(folder / "input", victims[choice].path)

    def describe(data: bytes) -> str:
        choice, patches = decode(data)
        name = "/".join(victims[choice].path.parts[-2:])
        return f"{name} with " + ", ".join(f"{patch.hex()} at {offset:#x}" for offset, patch in patches.items())

    return Target([bytes([choice]) for choice in range(len(victims))], attempt, describe, mutate_patches)


def mutate_patches(data: bytes, _: int, seed: int) -> bytes:
    """Keeps most of the patches that reached new code, and adds a few."""
    chance = Random(seed)
    kept = [data[at : at + _PATCH.size] for at in range(1, len(data), _PATCH.size) if chance.random() < 0.7]
    return (data[:1] or b"\0") + b"".join(kept[-8:]) + chance.randbytes(_PATCH.size * chance.choice((1, 1, 2, 4)))


def as_file(folder: Path, samples: list[bytes], run: Callable[[Path], object]) -> Target:
    def attempt(data: bytes) -> None:
        (folder / "input").write_bytes(data)
        run(folder / "input")

    return Target(samples, attempt)


def in_tables(*tables: Table) -> list[Victim]:
    victims = []
    for path, image in zip(seeds.binaries(), seeds.images()):
        found = [locator for table, locator in linkedit.locators(image.commands).items() if table in tables]
        if offsets := [offset for each in found for offset in range(each.offset, each.offset + each.size)]:
            victims.append(Victim(path, offsets))
    return victims


def in_headers() -> list[Victim]:
    return [Victim(path, range(len(image.command_bytes()))) for path, image in zip(seeds.binaries(), seeds.images())]


def anywhere() -> list[Victim]:
    return [Victim(path, seeds.busy_offsets(path.read_bytes())) for path in seeds.binaries()]


def read_image(path: Path, _: Path) -> object:
    image = Image(memoryview(path.read_bytes()))
    return image.libraries, image.function_starts, image.symbols.names(image.symbols.defined), image.fixups


def sign(path: Path, _: Path) -> None:
    with suppress(RewriteError):
        machorewrite.check_signature(path)
    machorewrite.sign(path, dry_run=True)


def convert(path: Path, original: Path) -> None:
    machorewrite.convert(path, "opcodes" if original.name.endswith("chained") else "chained", dry_run=True)


def with_functions(command: Callable[[Path, list[str]], object]) -> Callable[[Path, Path], object]:
    """Gives a command the names of a few of the undamaged file's functions."""
    names = {}
    for path, image in zip(seeds.binaries(), seeds.images()):
        starts = image.function_starts.tolist()[::-2][:3]
        names[path] = [found[0].decode() for start in starts if (found := image.symbols.nearest(start))]
    return lambda path, original: command(path, names[original])


def order_of(path: Path, names: list[str]) -> Path:
    path.with_name("order").write_text("\n".join(names))
    return path.with_name("order")


def reorder(path: Path, names: list[str]) -> None:
    machorewrite.reorder(path, order_of(path, names), dry_run=True)


def inject(path: Path, names: list[str]) -> None:
    machorewrite.inject(path, names[:1], run_stages=["early"], dry_run=True)


def inspect(path: Path, _: Path) -> None:
    machorewrite.inspect(path, html=path.with_name("report.html"))


def read_trie(data: bytes) -> None:
    with suppress(RewriteError):
        trie.find_export(data, b"_main")
    parsed = trie.read_trie(data)
    trie.export_names(data)
    parsed.with_offsets(parsed.offsets + (1 << 21))


def read_unwind(data: bytes) -> None:
    with suppress(RewriteError):
        unwind.offset_positions(data)
    unwind.write_unwind_info(unwind.read_unwind_info(data), is_x86_64=True)


def rewrite_fat(path: Path, _: Path) -> None:
    file = memoryview(path.read_bytes())
    fat.write_slices(file, [piece.data for piece in fat.read_slices(file)], keep_offsets=True)
    machorewrite.sign(path, dry_run=True)


def debug_files(folder: Path, only_dwarf: bool) -> Target:
    """Reorders once, and then only has the damaged dSYM follow."""
    victims, moves = [], {}
    for arch, version in (("x86_64", 2), ("arm64", 4), ("x86_64", 5)):
        path = seeds.debug_build(folder, arch, version) / "App.dwarf"
        job = Job("App", (Reorder(OrderFile.read(path.with_name("app.order"))),))
        moves[path] = rewrite_file(memoryview(path.with_name("App").read_bytes()), job).moved
        file = DebugFile(memoryview(path.read_bytes()))
        start = next(segment.fileoff for segment in file.segments if segment.segname == "__DWARF")
        offsets = seeds.busy_offsets(path.read_bytes())
        victims.append(Victim(path, [offset for offset in offsets if (offset >= start) == only_dwarf]))

    def run(path: Path, original: Path) -> None:
        with open_dsyms([path]) as collection:
            collection.follow_moves(moves[original])

    return patching(folder, victims, run)


def order_file(folder: Path) -> Target:
    app = seeds.debug_build(folder) / "App"
    samples = [seeds.ORDER, b"_two\n_main\n", (seeds.CORPUS / "launch.order").read_bytes()]
    return as_file(folder, samples, lambda path: machorewrite.reorder(app, path, dry_run=True))


def link_map(folder: Path) -> Target:
    built = seeds.debug_build(folder)
    app, order, sample = built / "App", built / "app.order", (built / "App.map").read_bytes()
    return as_file(folder, [sample], lambda path: machorewrite.reorder(app, order, maps=[path], dry_run=True))


def trace(folder: Path) -> Target:
    app = seeds.debug_build(folder) / "App"
    image = Image(memoryview(app.read_bytes()))
    blank = traces.blank_trace(DebugFile(image.source).uuid, image.function_starts - image.base)
    return as_file(folder, [blank[:-4] + b"\1\0\0\0", b"_main\n_two\n"],
                   lambda path: machorewrite.order(app, [path], output=folder / "out", dry_run=True))  # fmt: skip


def task_file(folder: Path) -> Target:
    app = seeds.CORPUS / "built/objc-x86_64-lld-chained"
    return as_file(folder, [seeds.TASKS], lambda path: machorewrite.inject(app, task_file=path, dry_run=True))


def config(folder: Path) -> Target:
    built = seeds.debug_build(folder)
    samples = [seeds.CONFIG, seeds.CONFIG.replace(b"rebind", b"#"), b'[image."Kit"]\norder = "app.order"\n']
    return as_file(built, samples, lambda path: machorewrite.apply(built / "App", config=path, dry_run=True))


def address_map(folder: Path) -> Target:
    sample = (seeds.debug_build(folder) / "map.json").read_bytes()
    return as_file(folder, [sample], lambda path: machorewrite.translate(path, ["0x100000500"], load_address=1 << 32))


def command(make: Callable[[], Callable[[Path, Path], object]]) -> Callable[[Path], Target]:
    """Half of the seeds patch only the load commands, which every pass depends on."""
    return lambda folder: patching(folder, in_headers() + anywhere(), make())


TARGETS: dict[str, Callable[[Path], Target]] = {
    "macho": lambda folder: patching(folder, in_headers(), read_image),
    "fat": lambda folder: patching(folder, [Victim(seeds.fat_file(folder), range(48))], rewrite_fat),
    "opcodes": lambda folder: patching(folder, in_tables(*OPCODE_TABLES), convert),
    "chains": lambda folder: patching(folder, in_tables(Table.CHAINS), convert),
    "trie": lambda _: Target(seeds.tables(Table.EXPORTS), read_trie),
    "unwind": lambda _: Target([data[:512] for data in seeds.sections("__unwind_info")], read_unwind),
    "eh_frame": lambda _: Target(seeds.sections("__eh_frame"), eh_frame.read_frames),
    "signature": lambda folder: patching(folder, in_tables(Table.SIGNATURE), sign),
    "dwarf": lambda folder: debug_files(folder, only_dwarf=True),
    "dsym": lambda folder: debug_files(folder, only_dwarf=False),
    "order_file": order_file,
    "link_map": link_map,
    "trace": trace,
    "task_file": task_file,
    "config": config,
    "address_map": address_map,
    "convert": command(lambda: convert),
    "reorder": command(lambda: with_functions(reorder)),
    "inject": command(lambda: with_functions(inject)),
    "sign": command(lambda: sign),
    "inspect": command(lambda: inspect),
    "instrument": command(lambda: lambda path, _: machorewrite.instrument(path, dry_run=True)),
    "verify": command(lambda: lambda path, original: machorewrite.verify(original, path)),
}
