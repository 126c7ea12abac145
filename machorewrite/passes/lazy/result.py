"""What `lazy` reports."""

from typing import TypedDict

from ...support import counted, some
from ..declaration import Lines


class LazyLibrary(TypedDict):
    name: str
    outcome: str
    """`lazy`, `delayed` or `dropped`. Where this image did not change: `already`, `indirect` or `absent`."""
    imports: int
    leaving: list[str]
    """The paths of the images that no longer load at launch: the library, and what only it brought in."""


_OUTCOMES = {
    "lazy": "loads on first use",
    "delayed": "is the system's, so it stays mapped, and dyld's delay-init holds its initializers until first use",
    "dropped": "is unused, and no longer loads",
    "already": "was already out of the launch",
    "indirect": "is not linked by this image",
    "absent": "is not linked in this slice",
}


def summary(result: list[LazyLibrary], verbose: bool) -> Lines:
    for library in result:
        name = library["name"] if verbose else library["name"].rpartition("/")[2]
        imports = f" ({counted(library['imports'], 'import')})" if library["imports"] else ""
        yield "lazy", f"{name} {_OUTCOMES[library['outcome']]}{imports}"
        if len(leaving := library["leaving"]) > 1 or (leaving and library["outcome"] == "indirect"):
            names = leaving if verbose else [path.rpartition("/")[2] for path in leaving]
            yield "lazy", f"  out of the launch: {some(names, len(names) if verbose else 5)}"
