"""Takes the objects back out of a library that was built with embedded bitcode. Each module is one source file."""

import struct
import zlib
from pathlib import Path
from xml.etree import ElementTree

from corpus import build

from .building import run

_XAR_MAGIC = b"xar!\0"


def compile_embedded(library: Path, target: str, folder: Path) -> list[Path]:
    """Only generates code. The publisher's compiler has already laid out the metadata and optimized."""
    data = library.read_bytes()
    bundle = data[data.index(_XAR_MAGIC) :]
    header_size, contents_size = struct.unpack_from(">4xH2xQ", bundle)
    heap = bundle[header_size + contents_size :]
    folder.mkdir()
    for file in ElementTree.fromstring(zlib.decompress(bundle[header_size:][:contents_size])).iter("file"):
        offset, length = int(file.findtext("data/offset")), int(file.findtext("data/length"))
        (folder / f"{int(file.findtext('name')):03}.bc").write_bytes(heap[offset : offset + length])
    modules = sorted(folder.iterdir())
    run(
        build.COMPILER, "-target", target, "-O2", "-Xclang", "-disable-llvm-passes", "-w", "-c", *modules, folder=folder
    )
    return [module.with_suffix(".o") for module in modules]
