"""Builds bundles out of corpus programs, and checks their seals with hashlib and plistlib."""

import hashlib
import os
import plistlib
import stat
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path

from corpus.build import Variant

from .files import command_offset, patched, slices_of
from .programs import LAUNCH
from .signatures import LC_CODE_SIGNATURE, checked_signature

LIBRARY = Variant("libfixups", "arm64", "ld64", "opcodes")
MACOS, IOS, TVOS, CATALYST, IOS_SIMULATOR = 1, 2, 3, 6, 7
LC_BUILD_VERSION = 0x32
INFO_PLIST_SLOT, SEAL_SLOT = 1, 3
SEAL = "_CodeSignature/CodeResources"


def declaring(variant: Variant, platform: int, version: str) -> bytes:
    """A corpus program that claims another platform and minimum OS."""
    data, (major, minor) = variant.path.read_bytes(), map(int, version.split("."))
    return patched(
        data, command_offset(data, LC_BUILD_VERSION) + 8, struct.pack("<2I", platform, major << 16 | minor << 8)
    )


def minimum_os(path: Path) -> str:
    data = path.read_bytes()
    _, minor, major = struct.unpack_from("<2BH", data, command_offset(data, LC_BUILD_VERSION) + 12)
    return f"{major}.{minor}"


def put(path: Path, content: bytes, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return path


def _info(path: Path, **more: str) -> dict[str, str]:
    return {"CFBundleExecutable": path.stem, "CFBundleIdentifier": f"org.example.{path.stem}", **more}


def flat(path: Path, variant: Variant = LAUNCH, version: str = "15.0", platform: int = IOS) -> Path:
    put(path / path.stem, declaring(variant, platform, version), 0o755)
    put(path / "Info.plist", plistlib.dumps(_info(path, MinimumOSVersion=version), fmt=plistlib.FMT_BINARY))
    put(path / "fr.lproj/Café.strings", b"oui", 0o600)
    return path


def ios_app(path: Path, version: str = "15.0") -> Path:
    flat(path, version=version)
    flat(path / "Frameworks/Kit.framework", LIBRARY, version)
    flat(path / "PlugIns/Widget.appex", version=version)
    put(path / "Frameworks/libloose.dylib", declaring(LIBRARY, IOS, version), 0o755)
    put(path / "Frameworks/libswiftCore.dylib", LIBRARY.path.read_bytes(), 0o755)
    put(path / "embedded.mobileprovision", b"profile")
    (path / "French").symlink_to("fr.lproj")
    return path


def versioned(path: Path, variant: Variant = LIBRARY, versions: str = "A") -> Path:
    """The first of `versions` is current."""
    for version in versions:
        root = path / "Versions" / version
        put(root / path.stem, variant.path.read_bytes(), 0o755)
        put(root / "Resources/Info.plist", plistlib.dumps(_info(path, CFBundleVersion=version)))
    (path / "Versions/Current").symlink_to(versions[0])
    for name in (path.stem, "Resources"):
        (path / name).symlink_to(f"Versions/Current/{name}")
    return path


def mac_app(path: Path, version: str = "12.0", platform: int = MACOS) -> Path:
    contents = path / "Contents"
    put(contents / "MacOS" / path.stem, declaring(LAUNCH, platform, version), 0o755)
    put(contents / "MacOS/helper", Variant("objc", "x86_64", "ld64", "opcodes").path.read_bytes(), 0o755)
    put(contents / "Info.plist", plistlib.dumps(_info(path)))
    put(contents / "Resources/data.txt", b"data")
    versioned(contents / "Frameworks/Kit.framework")
    return path


def zipped(folder: Path, output: Path) -> Path:
    with zipfile.ZipFile(output, "w") as archive:
        for name, (mode, content) in snapshot(folder).items():
            entry = zipfile.ZipInfo(name + "/" * stat.S_ISDIR(mode))
            entry.external_attr = mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return output


def unzipped(path: Path, folder: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            mode, target = entry.external_attr >> 16, folder / entry.filename
            if stat.S_ISLNK(mode):
                target.symlink_to(archive.read(entry).decode())
            elif entry.is_dir():
                target.mkdir(parents=True)
            else:
                put(target, archive.read(entry), stat.S_IMODE(mode))
    return folder


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def snapshot(folder: Path) -> dict[str, tuple[int, bytes]]:
    """Each entry's mode, and its contents or its link's target."""

    def content(path: Path) -> bytes:
        return os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else b""

    return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in _walk(folder)}


def directory_of(data: bytes) -> bytes:
    """The first CodeDirectory of a slice, once its hashes have been checked."""
    body = checked_signature(data).blobs[0]
    return struct.pack(">2I", 0xFADE0C02, 8 + len(body)) + body


def special_hash(data: bytes, slot: int) -> bytes:
    directory = directory_of(data)
    (hashes_at,), size = struct.unpack_from(">I", directory, 16), directory[36]
    return directory[hashes_at - slot * size :][:size]


def with_blobs(data: bytes, more: dict[int, bytes]) -> bytes:
    """Adds blobs to a signed slice whose last segment is __LINKEDIT. Its hashes are left stale."""
    blobs = {0: directory_of(data)} | more
    index, body = b"", b""
    for slot, blob in blobs.items():
        index += struct.pack(">2I", slot, 12 + 8 * len(blobs) + len(body))
        body += blob
    table = struct.pack(">3I", 0xFADE0CC0, 12 + len(index + body), len(blobs)) + index + body
    command, segment = command_offset(data, LC_CODE_SIGNATURE), data.index(b"__LINKEDIT")
    (start,), (offset,) = struct.unpack_from("<I", data, command + 8), struct.unpack_from("<Q", data, segment + 32)
    data = patched(data[:start] + table, command + 12, struct.pack("<I", len(table)))
    return patched(data, segment + 40, struct.pack("<Q", len(data) - offset))


def _layout(root: Path) -> tuple[Path, Path]:
    """The Info.plist and the executable of the bundle whose seal is in `root`."""
    info = next(path for path in (root / "Info.plist", root / "Resources/Info.plist") if path.exists())
    name = plistlib.loads(info.read_bytes())["CFBundleExecutable"]
    return info, root / "MacOS" / name if root.name == "Contents" else root / name


def checked_seals(folder: Path) -> list[str]:
    """Checks every seal in a folder, and the signature over it. Returns the folders that have one."""
    roots = [path.parent.parent for path in _walk(folder) if path.match(SEAL)]
    for root in roots:
        info, executable = _layout(root)
        for data in slices_of(executable).values():
            name = checked_signature(data).directories[0].hash_name
            for slot, path in ((INFO_PLIST_SLOT, info), (SEAL_SLOT, root / SEAL)):
                assert special_hash(data, slot) == hashlib.new(name, path.read_bytes()).digest(), path
        sealed = plistlib.loads((root / SEAL).read_bytes())["files2"]
        for name, entry in sealed.items():
            _check_entry(root / name, entry)
        covered = [root / name for name in (*sealed, SEAL, "Info.plist", "PkgInfo", "CodeResources")] + [executable]
        files = [path for path in _walk(root) if path.is_symlink() or path.is_file()]
        assert [path for path in files if not any(map(path.is_relative_to, covered))] == []
    return sorted(str(root.relative_to(folder)) for root in roots)


def _check_entry(path: Path, entry: dict[str, object]) -> None:
    if "symlink" in entry:
        assert str(path.readlink()) == entry["symlink"]
    elif "cdhash" in entry:
        roots = (path / "Versions/Current", path / "Contents", path)
        binary = _layout(next(root for root in roots if root.exists()))[1] if path.is_dir() else path
        hashes = [hashlib.sha256(directory_of(data)).digest()[:20] for data in slices_of(binary).values()]
        assert entry["cdhash"] in hashes, path
        assert all(f'cdhash H"{cdhash.hex()}"' in entry["requirement"] for cdhash in hashes), path
    else:
        assert not path.is_symlink() and hashlib.sha256(path.read_bytes()).digest() == entry["hash2"], path
