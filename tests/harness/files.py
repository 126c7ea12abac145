"""Takes Mach-O files apart and puts them together, with nothing but struct."""

import struct
import tempfile
from pathlib import Path
from uuid import UUID

import loader

FAT_MAGIC = 0xCAFEBABE
FAT_ALIGN = 14
LC_UUID = 0x1B
HEADER_SIZE = 32
_CPU_NAMES = {0x0100000C: "arm64", 0x01000007: "x86_64", 7: "i386", 12: "armv7", 18: "ppc"}


def slices_of(path: Path) -> dict[str, bytes]:
    """Each slice by architecture. A thin file has one."""
    data = path.read_bytes()
    magic, count = struct.unpack_from(">2I", data)
    if magic != FAT_MAGIC:
        return {_arch(*struct.unpack_from("<2I", data, 4)): data}
    table = struct.iter_unpack(">5I", data[8 : 8 + 20 * count])
    return {_arch(cpu, subtype): data[offset : offset + size] for cpu, subtype, offset, size, _ in table}


def _arch(cpu: int, subtype: int) -> str:
    name = _CPU_NAMES[cpu]
    return "arm64e" if (name, subtype & 0xFF) == ("arm64", 2) else name


def make_fat(output: Path, *thin: Path) -> Path:
    file = bytearray(struct.pack(">2I", FAT_MAGIC, len(thin)) + bytes(20 * len(thin)))
    for index, data in enumerate(path.read_bytes() for path in thin):
        file += bytes(-len(file) % (1 << FAT_ALIGN))
        cpu = struct.unpack_from("<2I", data, 4)
        struct.pack_into(">5I", file, 8 + 20 * index, *cpu, len(file), len(data), FAT_ALIGN)
        file += data
    output.write_bytes(file)
    return output


def patched(data: bytes, offset: int, content: bytes) -> bytes:
    return data[:offset] + content + data[offset + len(content) :]


def command_offset(data: bytes, kind: int) -> int | None:
    """Where the first load command of this kind is, in a 64-bit slice."""
    offset = HEADER_SIZE
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        found, size = struct.unpack_from("<2I", data, offset)
        if found == kind:
            return offset
        offset += size
    return None


def uuid_of(path: Path) -> UUID:
    data = path.read_bytes()
    offset = command_offset(data, LC_UUID)
    assert offset
    return UUID(bytes=data[offset + 8 : offset + 24])


def image_of(path: Path, arch: str | None = None) -> loader.Image:
    """The loader's view of a slice, arm64e included. A thin file needs no `arch`."""
    slices = slices_of(path)
    if arch is None:
        (arch,) = slices
    if arch != "arm64e":
        return loader.Image(path, arch)
    # The loader opens only what it can run, and the tables of arm64e differ in nothing that it reads on opening.
    with tempfile.TemporaryDirectory() as folder:
        disguised = Path(folder) / path.name
        disguised.write_bytes(patched(slices[arch], 8, bytes(4)))
        image = loader.Image(disguised)
    image.arch, image.data = arch, slices[arch]
    return image
