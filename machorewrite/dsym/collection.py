"""The dSYMs of one run. Each slice finds its own by UUID, and only the files that change are replaced."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from uuid import UUID

from ..bundle.tree import Tree, refuse_folder
from ..image.debug_file import DebugFiles, Found
from ..image.identity import uuid_of
from ..image.model import Image
from ..inputs.options import StrPath
from ..macho import fat
from ..macho.commands import MH_MAGIC_64
from ..passes.pipeline import Moved, is_supported
from ..support import RewriteError, located, shown
from ..support.columns import Buffer
from ..support.storage import Staging
from .search import Dsym, DwarfFile, debug_slices, find_dsyms
from .writer import write_debug_file


class Dsyms:
    def __init__(self, found: list[Dsym], own: Tree | None, output: Path | None) -> None:
        self.found, self._output = found, output
        self._beside = [dsym for dsym in found if not (own and dsym.tree is own)]
        self._sources = list(dict.fromkeys(Path(dsym.source or "") for dsym in found if dsym.is_named))
        self._changed: dict[DwarfFile, list[Buffer]] = {}
        by_uuid = {
            uuid: Found(arch, partial(file.slice_for, uuid))
            for file in self._files()
            for uuid, arch in file.builds.items()
        }
        title = " or ".join(shown(path.resolve().name) for path in self._sources)
        self.slices = DebugFiles(title, by_uuid, bool(self._sources), _builds_at(output))
        if output and not self._beside:
            raise RewriteError("that dSYM is inside the bundle, so it is written with it. Leave out --dsym-output.")

    @property
    def paths(self) -> list[Path]:
        return [dsym.path for dsym in self._beside]

    def strays(self, binaries: Iterable[bytes]) -> Iterator[str]:
        """An image need not have a dSYM, but a --dsym must have an image, or a wrong one would pass unseen."""
        builds = {uuid for binary in binaries for uuid in builds_of(binary).values()}
        for source in self._sources:
            theirs = [dsym for dsym in self.found if dsym.is_named and Path(dsym.source or "") == source]
            uuids = {uuid for dsym in theirs for file in dsym.files for uuid in file.builds}
            if uuids.isdisjoint(builds) and not builds & {*_builds_at(self._output and self._place_of(theirs[0]))}:
                yield f"{shown(str(source))} is for build {str(min(uuids)).upper()}, which no image here is"

    def refuse_strays(self, binaries: Iterable[bytes]) -> None:
        """A lone --dsym is checked by the image that needs it."""
        if len(self._sources) > 1 and (stray := next(self.strays(binaries), None)):
            raise RewriteError(f"{stray}. Give the dSYM that was made with it.")

    def follow_moves(self, moves: Sequence[Moved]) -> None:
        by_uuid = {moved.old_uuid: moved for moved in moves}
        for file in self._files():
            if by_uuid.keys().isdisjoint(file.builds):
                continue
            with located(shown(str(file.path))):
                slices: list[list[Buffer]] = [
                    write_debug_file(debug, moved.image, moved.composed_map)
                    if debug and (moved := by_uuid.get(debug.uuid))
                    else [piece.data]
                    for piece, debug in debug_slices(file.content)
                ]
                self._changed[file] = (
                    slices[0]
                    if file.content[:4] == MH_MAGIC_64
                    else fat.write_slices(file.content, [b"".join(each) for each in slices], keep_offsets=False)
                )
            if tree := file.tree:
                tree.edit(file.name, content := b"".join(self._changed[file]))
                self._changed[file] = [content]
                # Debuggers look for source path remappings in a file named after the UUID.
                for uuid in by_uuid.keys() & file.builds.keys():
                    if tree.is_file(remapping := file.name.parent.parent / f"{str(uuid).upper()}.plist"):
                        tree.edit(remapping.with_stem(str(by_uuid[uuid].new_uuid)), tree.read(remapping))

    def save(self, stage: Staging, builds: Collection[str | None]) -> list[Path]:
        """`builds` are the UUIDs that the run ends with. Returns where it wrote."""
        written = []
        places = {dsym: self._place_of(dsym) for dsym in self._beside}
        if (output := self._output) and output not in places.values() and output.is_dir():
            is_earlier_output = any(place.exists() for dsym, place in places.items() if dsym.is_named)
            if not is_earlier_output and any(e.suffix != ".dSYM" and e.name[0] != "." for e in output.iterdir()):
                refuse_folder(output)
        for dsym, place in places.items():
            is_changed = any(file in self._changed for file in dsym.files)
            if place.resolve() == dsym.path.resolve():
                if is_changed and (bundle := dsym.seal_around):
                    raise RewriteError(f"{shown(str(dsym.path))} is sealed inside {shown(bundle.name)}. "
                                       "Give that bundle as BINARY, or move the dSYM out.")  # fmt: skip
                is_wanted = is_changed
            else:
                # One that is for no image as it now is may have been rewritten there by an earlier or a parallel run.
                is_current = any(str(uuid).upper() in builds for file in dsym.files for uuid in file.builds)
                is_wanted = is_changed or is_current or not place.exists()
            if is_wanted:
                self._write(stage, dsym, place)
                written.append(place)
        return [self._output or self._sources[0]] if written and len(self._sources) == 1 else written

    def _write(self, stage: Staging, dsym: Dsym, place: Path) -> None:
        if self._output and place.is_relative_to(self._output) and place != self._output:
            stage.make_folders(place.parent, top=self._output)
        if dsym.tree:
            dsym.tree.save(stage, place, lambda there: any((there / file.name).is_file() for file in dsym.files))
        else:
            stage.write(place, self._changed.get(dsym.files[0], [dsym.files[0].content]), like=dsym.path)

    def _place_of(self, dsym: Dsym) -> Path:
        """--dsym-output mirrors one --dsym, and is a folder for several."""
        if not (self._output and dsym.is_named):
            return dsym.path
        source = Path(dsym.source or "")
        inner = self._output if len(self._sources) == 1 else self._output / source.resolve().name
        return inner / dsym.path.relative_to(source)

    def _files(self) -> Iterator[DwarfFile]:
        return (file for dsym in self.found for file in dsym.files)


@contextmanager
def open_dsyms(sources: Sequence[StrPath], own: Tree | None = None, output: StrPath | None = None) -> Iterator[Dsyms]:
    with ExitStack() as stack:
        yield Dsyms(find_dsyms(stack, sources, own), own, Path(output) if output else None)


def builds_of(binary: bytes) -> dict[str, UUID | None]:
    slices = fat.read_slices(memoryview(binary))
    return {piece.arch: uuid_of(Image(piece.data)) for piece in slices if is_supported(piece)}


def _builds_at(output: StrPath | None) -> set[UUID]:
    try:
        with ExitStack() as stack:
            found = find_dsyms(stack, [output] if output else [], None)
            return {uuid for dsym in found for file in dsym.files for uuid in file.builds}
    except RewriteError:
        return set()
