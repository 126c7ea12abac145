"""Finds the code in a tree: bundles, which have an executable and a seal, and loose binaries."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..inputs.plists import LARGEST_PLIST, parse_plist
from ..macho import fat
from ..macho.commands import MH_BUNDLE, MH_DYLIB, MH_EXECUTE
from ..support import RewriteError, shown, some
from ..support.records import record
from .tree import TOP, Name, Tree, composed

# The App Store compares these with Apple's own copies.
_APPLES_OWN = re.compile(
    r"libswift.*\.dylib|SwiftSupport|WatchKitSupport2?|_WatchKitStub|MessagesApplication\w*Support"
)
_NOT_CODE = re.compile(r".*\.dSYM|__MACOSX")
_DEEPEST_NESTING = 64


@record
class Bundle:
    path: Name
    root: Name
    """What the seal's paths count from."""
    info_plist: Name
    info: dict[str, Any]

    @property
    def is_flat(self) -> bool:
        return self.info_plist == self.path / "Info.plist"

    @property
    def is_version(self) -> bool:
        """Whether it is one of a framework's versions, each of which is signed on its own."""
        return self.root.parent == self.path / "Versions"

    @property
    def seal(self) -> Name:
        return self.root / "_CodeSignature" / "CodeResources"


@dataclass(eq=False)
class Code:
    """One Mach-O file."""

    binary: Name
    bundle: Bundle | None = None
    """The bundle that it is the executable of."""
    nested: list["Code"] = field(default_factory=list)
    has_constraints: bool = False
    """Whether its signature holds launch constraints. Known once it has been through a rewrite."""

    @property
    def path(self) -> Name:
        return self.bundle.path if self.bundle else self.binary

    @property
    def signed_path(self) -> Name:
        """What codesign is given."""
        return self.bundle.root if self.bundle and self.bundle.is_version else self.path

    def inside_out(self) -> Iterator["Code"]:
        for code in self.nested:
            yield from code.inside_out()
        yield self


@record
class Contents:
    outermost: list[Code]

    @classmethod
    def of(cls, tree: Tree) -> "Contents":
        if not (outermost := _code_in(tree, TOP)):
            raise RewriteError("it holds no executable or dynamic library. For a static one, rewrite what links it.")
        return cls(outermost)

    @property
    def inside_out(self) -> list[Code]:
        return [code for outer in self.outermost for code in outer.inside_out()]

    @property
    def mains(self) -> list[Code]:
        """One in an app or framework; one for each platform in an .xcframework."""
        return [code for code in self.outermost if code.bundle] or self.outermost

    def named(self, names: Sequence[str]) -> list[Code]:
        everything = self.inside_out
        for name in names:
            if not any(is_called(code, name) for code in everything):
                choices = some([shown(code.binary.name) for code in reversed(everything)], 12)
                raise RewriteError(f"it has no image {shown(name)}. Choose from: {choices}.")
        return [code for code in everything if any(is_called(code, name) for name in names)]


def is_called(code: Code, name: str) -> bool:
    wanted, binary, path = (Name(composed(str(text))) for text in (name, code.binary, code.path))
    endings = [known.parts[-len(wanted.parts) :] for known in (binary, path)]
    return wanted.parts in endings or str(wanted) == binary.stem


def _code_in(tree: Tree, folder: Name, owner: Code | None = None) -> list[Code]:
    if len(folder.parts) > _DEEPEST_NESTING:
        raise RewriteError(f"its folders nest over {_DEEPEST_NESTING} deep. Give the bundle itself.")
    if not (owner and owner.bundle and folder == owner.bundle.root) and (bundles := _bundles_at(tree, folder)):
        for code in bundles:
            code.nested = _code_in(tree, code.bundle.root if code.bundle else folder, code)
        return bundles
    found = []
    for name in tree.children(folder):
        if _APPLES_OWN.fullmatch(name.name) or _NOT_CODE.fullmatch(name.name) or (owner and name == owner.binary):
            continue
        if tree.is_folder(name):
            found += _code_in(tree, name, owner)
        elif _is_linked_code(tree, name):
            found.append(Code(name))
    return found


def _bundles_at(tree: Tree, folder: Name) -> list[Code]:
    """One, or in a framework one for each version."""
    contents, versions = folder / "Contents", folder / "Versions"
    layouts = [[(contents, contents / "Info.plist", contents / "MacOS")]]
    if tree.is_folder(versions):
        layouts.append([(root, root / "Resources" / "Info.plist", root) for root in tree.children(versions)])
    layouts += [[(folder, folder / "Info.plist", folder)], [(folder, folder / "Resources" / "Info.plist", folder)]]
    for layout in layouts:
        if found := [code for places in layout if (code := _executable(tree, folder, *places))]:
            return found
    return []


def _executable(tree: Tree, folder: Name, root: Name, info_plist: Name, programs: Name) -> Code | None:
    if not tree.is_file(info_plist):
        return None
    try:
        info = parse_plist(tree.read(info_plist, LARGEST_PLIST), shown(str(info_plist)))
    except RewriteError:
        if any(_is_linked_code(tree, name) for name in tree.children(programs)):
            raise
        return None  # A resource that has the name, such as a template.
    wanted = composed(str(info.get("CFBundleExecutable") or (tree.path.resolve() / folder).stem))
    names = [name for name in tree.children(programs) if composed(name.name).casefold() == wanted.casefold()]
    names.sort(key=lambda name: composed(name.name) != wanted)
    if names and _is_linked_code(tree, names[0]):
        return Code(names[0], Bundle(folder, root, info_plist, info))
    return None


def _is_linked_code(tree: Tree, name: Name) -> bool:
    if not tree.is_file(name):
        return False
    with tree.open(name) as file:
        start = file.read(32).ljust(32, b"\0")
        if not fat.is_macho(start):
            return False
        if start[:4] in (fat.FAT_MAGIC, fat.FAT_MAGIC_64):
            file.seek(min(struct.unpack_from(">I" if start[:4] == fat.FAT_MAGIC else ">Q", start, 16)[0], 1 << 40))
            start = file.read(16)
    filetype = int.from_bytes(start[12:16], "big" if start[:2] == b"\xfe\xed" else "little")
    return fat.is_macho(start) and filetype in (MH_EXECUTE, MH_DYLIB, MH_BUNDLE)
