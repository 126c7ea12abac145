"""Fetch the real binaries, static libraries and bundles that wild.json pins, from public PyPI and npm packages.

    python corpus/wild.py list [TRAIT...]
    python corpus/wild.py fetch [--dozen] [NAME...]

Packages are downloaded and unpacked, never installed or run.
"""

import argparse
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

PINS = Path(__file__).resolve().with_suffix(".json")
NESTED = "!"  # In a member's path, it steps into an archive.


class FetchError(Exception):
    """A download failed, or it does not hold what was pinned."""


@dataclass(frozen=True)
class Entry:
    name: str
    group: str
    registry: str
    package: str
    version: str
    member: str
    sha256: str
    traits: tuple[str, ...] = ()
    size: int = 0
    platform: str = ""
    python: str = ""
    dozen: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def is_bundle(self) -> bool:
        return self.group in ("bundles", "folders")


@cache
def entries() -> dict[str, Entry]:
    pins = json.loads(PINS.read_text())
    return {
        name: Entry(name, group, **{**facts, "traits": tuple(facts["traits"])})
        for group in ("binaries", "archives", "releases", "startup", "bundles", "folders")
        for name, facts in pins[group].items()
    }


def binaries(*traits: str) -> list[Entry]:
    """The linked files that have all of these traits."""
    return [entry for entry in entries().values() if entry.group == "binaries" and set(traits) <= set(entry.traits)]


def archives() -> list[Entry]:
    """What holds objects: static libraries, and libraries with embedded bitcode."""
    return [entry for entry in entries().values() if entry.group == "archives"]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "machorewrite" / "wild"


def fetch(name: str) -> Path:
    """The cached file or bundle, checked against its pin on every call. Copy it before changing it."""
    entry = entries()[name]
    folder = cache_folder() / "files" / f"{name}-{entry.sha256[:12]}"
    path = folder / PurePosixPath(entry.member.rpartition(NESTED)[2]).name
    if not folder.exists():
        with _staged(folder) as staging:
            _unpack(entry, _download(entry), staging / path.name)
            if (found := digest(staging / path.name)) != entry.sha256:
                raise FetchError(f"{name}: {entry.package} {entry.version} gives SHA-256 {found}, not {entry.sha256}.")
    elif not path.exists() or digest(path) != entry.sha256:
        raise FetchError(f"{name}: the cached copy has been changed. Delete {folder} and fetch it again.")
    return path


def digest(path: Path) -> str:
    """A file's SHA-256. A folder's is that of a listing of its files' digests and its links' targets."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    listing = [
        f"{item.relative_to(path).as_posix()}\0{os.readlink(item) if item.is_symlink() else digest(item)}\n"
        for item in path.rglob("*")
        if item.is_symlink() or item.is_file()
    ]
    return hashlib.sha256("".join(sorted(listing)).encode()).hexdigest()


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A folder that appears whole or not at all, even if the run is killed or another is filling it too."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as temporary:
        staging = Path(temporary) / folder.name
        staging.mkdir()
        yield staging
        try:
            staging.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def _download(entry: Entry) -> Path:
    key = "-".join(filter(None, (entry.registry, entry.package, entry.version, entry.platform, entry.python)))
    folder = cache_folder() / "packages" / re.sub(r"[^\w.-]", "_", key)
    if not folder.exists():
        with _staged(folder) as staging:
            command = _download_command(entry, staging)
            if shutil.which(command[0]) is None:
                raise FetchError(f"{entry.name}: fetching it needs {command[0]}. Install that, or put it on PATH.")
            finished = subprocess.run(command, cwd=staging, capture_output=True, text=True, check=False)
            if finished.returncode != 0:
                raise FetchError(f"{entry.name}: cannot download {key}:\n{finished.stderr.rstrip()}")
    return next(folder.iterdir())


def _download_command(entry: Entry, folder: Path) -> list[str]:
    if entry.registry == "npm":
        return ["npm", "pack", "--ignore-scripts", f"{entry.package}@{entry.version}"]
    wheel = ["--only-binary", ":all:", "--platform", entry.platform, "--python-version", entry.python]
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(folder)]
    return [*pip, *wheel, f"{entry.package}=={entry.version}"]


def _unpack(entry: Entry, package: Path, target: Path) -> None:
    *archives, member = entry.member.split(NESTED)
    with package.open("rb") as file:
        source: IO[bytes] = file
        try:
            for archive in archives:
                source = io.BytesIO(_read_member(source, archive))
            if entry.is_bundle:
                _extract_folder(source, member, target)
            else:
                target.write_bytes(_read_member(source, member))
        except (KeyError, tarfile.TarError, zipfile.BadZipFile) as error:
            raise FetchError(f"{entry.name}: cannot read {entry.member} from {package}: {error}") from error


def _read_member(source: IO[bytes], member: str) -> bytes:
    is_zip = source.read(4) == b"PK\3\4"
    source.seek(0)
    if is_zip:
        with zipfile.ZipFile(source) as wheel:
            return wheel.read(member)
    with tarfile.open(fileobj=source) as tar:
        for item in tar:
            if PurePosixPath(item.name) == PurePosixPath(member) and (content := tar.extractfile(item)):
                return content.read()
    raise KeyError(member)


def _extract_folder(source: IO[bytes], member: str, target: Path) -> None:
    with tarfile.open(fileobj=source) as tar:
        for item in tar:
            path = PurePosixPath(item.name)
            # macOS tar stores extended attributes as ._ files, which are no part of the bundle.
            if path.is_relative_to(member) and not path.name.startswith("._"):
                tar.extract(item.replace(name=str(path.relative_to(member))), target, filter="data")
    if not target.is_dir():
        raise KeyError(member)


def main() -> int:
    parser = argparse.ArgumentParser(description="List or fetch the pinned real binaries.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="show the entries that have all these traits").add_argument("traits", nargs="*")
    fetching = commands.add_parser("fetch", help="fetch entries (default: all) and print their paths")
    fetching.add_argument("names", nargs="*", metavar="NAME")
    fetching.add_argument("--dozen", action="store_true", help="the small ones that CI runs")
    options = parser.parse_args()

    if options.command == "list":
        for entry in entries().values():
            if set(options.traits) <= set(entry.traits):
                print(f"{entry.name:<26} {entry.size / 1e6:6.1f} MB  {' '.join(entry.traits)}")
        return 0
    if unknown := [name for name in options.names if name not in entries()]:
        parser.error(f"nothing is named {unknown[0]}; `list` shows the names")
    dozen = [entry.name for entry in entries().values() if entry.dozen and options.dozen]
    try:
        for name in options.names + dozen or entries():
            print(fetch(name), flush=True)
    except FetchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
