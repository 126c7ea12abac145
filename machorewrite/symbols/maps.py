"""Which image a link map describes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath

from ..image.identity import history_of, uuid_of
from ..image.model import Image
from ..inputs.link_map import LinkMap
from ..macho import fat
from ..support import RewriteError, shown, some
from ..support.columns import Buffer, among, ints


def maps_by_image(maps: Sequence[LinkMap], files: Mapping[str, Callable[[], Buffer]]) -> dict[str, tuple[LinkMap, ...]]:
    """Gives each map to the files that it describes, and refuses one that describes none.

    `files` has a reader for every binary, chosen or not, by its path. A map's `# Path:` decides where a file has that
    name, since two stripped images can have one layout. Otherwise the layout does.
    """
    if len(files) == 1 and len({each.arch for each in maps if each.arch}) == len(maps):
        # There is nothing to choose, and `Names` checks a map when it is first needed.
        return dict.fromkeys(files, tuple(maps))
    slices_of = cache(lambda path: _slices(files[path]()))
    taken: dict[str, list[LinkMap]] = {path: [] for path in files}
    for link_map in maps:
        named = [path for path in files if PurePath(path).name == link_map.binary]
        slices = [(path, image) for path in named or files for arch, image in slices_of(path)
                  if link_map.arch in ("", arch)]  # fmt: skip
        owners = {path: uuid_of(image) for path, image in slices if image and describes(link_map, image)}
        if not named and len(set(owners.values())) > 1:
            raise RewriteError(f"{link_map.source} fits {some(list(map(shown, owners)))} alike. Put the right one's "
                               "name in its `# Path:` line.")  # fmt: skip
        for path in owners:
            taken[path].insert(0 if named else len(taken[path]), link_map)
        # Once code has moved, nothing tells its map from another. `Names` refuses it if it is still needed.
        unsure = [path for path, image in slices if not image or history_of(uuid_of(image))]
        if not owners and not unsure:
            raise stale_map(link_map, "this binary" if len(files) == 1 else "any of its binaries")
        for path in unsure if named or not owners else ():
            taken[path].append(link_map)
    return {path: tuple(found) for path, found in taken.items()}


def _slices(file: Buffer) -> list[tuple[str, Image | None]]:
    """A bundle may hold code that cannot be read. That is refused only where a run works on it."""
    slices: list[tuple[str, Image | None]] = []
    with suppress(RewriteError):
        for piece in fat.read_slices(memoryview(file)):
            if piece.arch.startswith(("arm64", "x86_64")) and piece.arch != "arm64_32":
                slices.append((piece.arch, Image(piece.data)))
            else:
                slices.append((piece.arch, None))
    return slices


def describes(link_map: LinkMap, image: Image) -> bool:
    """A map has no UUID, so it must agree with the binary's sections, function starts and remaining symbols."""
    # Injected code goes below the first function, and moves nothing.
    may_have_grown = image.section("__startup_run") or image.section("__startup_data")
    listed = [(s, *link_map.sections.get(s.label, (s.addr, s.size))) for s in image.code_sections]
    agrees = all(at + size == s.end and (at >= s.addr if may_have_grown else at == s.addr) for s, at, size in listed)
    # An image of data alone would otherwise agree with every map.
    if not agrees or history_of(uuid_of(image)) or (not listed and link_map.sections.get("__TEXT,__text", (0, 0))[1]):
        return False
    addresses, starts = ints(link_map.addresses), image.function_starts
    if text := image.section("__text"):
        starts = starts[(starts >= text.addr) & (starts < text.end)]
        # Maps leave out some assembler-local labels, which can be function starts too.
        in_text = addresses[(addresses >= text.addr) & (addresses < text.end)]
        if len(starts) and among(in_text, starts).sum() < 0.98 * len(in_text):
            return False
    symbols, pairs, names = image.symbols, set(zip(link_map.names, link_map.addresses)), set(link_map.names)
    own = dict.fromkeys(zip(symbols.names(symbols.defined), symbols.address[symbols.defined].tolist()))
    agreeing = {name for name, address in own if (name, address) in pairs}
    return not any(name in names and name not in agreeing for name, _ in own)


def stale_map(link_map: LinkMap, what: str = "this binary") -> RewriteError:
    return RewriteError(f"{link_map.source} does not describe {what}: it is from another build, or the code has "
                        "moved since. Start from the linker's output and the map made with it.")  # fmt: skip
