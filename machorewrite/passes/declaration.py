"""What a pass declares, and what it is given. Every command loads the declarations, so they import the work late."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

from ..support.records import record

if TYPE_CHECKING:
    from uuid import UUID

    from ..image.debug_file import DebugFiles
    from ..image.model import Image
    from ..image.signing import Signing
    from ..inputs.link_map import LinkMap
    from ..symbols.names import Original

Lines: TypeAlias = Iterator[tuple[str, str]]
"""Each with its label."""


class Pass:
    """An instance is one request, with its files read. A subclass's docstring is its command's help."""

    name: ClassVar[str]
    """Of its API function, its key in a slice's result and, with hyphens, its command."""
    options: ClassVar[type]
    asked_by: ClassVar[tuple[str, ...]] = ()
    """Any of these options turns it on."""
    edits_code: ClassVar[bool] = True
    """If so, it is for a bundle's main executable, and not for every image."""
    suits_any_image: ClassVar[bool] = False
    """If so, it keeps what a program does, so --all-images may run it on each image that allows it."""
    needs_fixups: ClassVar[bool] = True
    activity: ClassVar[str] = ""
    """For the progress bar."""

    @classmethod
    def is_asked(cls, options: Any) -> bool:
        values = map(options.get, cls.asked_by)
        return any(value is not False and value not in (None, (), []) for value in values)

    @classmethod
    def of(cls, binary: Path, options: Any) -> Self:
        return cls()

    @property
    def has_limits(self) -> bool:
        """Whether the user set a bound on its outcome, which passing over an image would dodge."""
        return False

    def applies_to(self, work: Work) -> bool:
        """Asked once the earlier passes have run. A pass that does not apply has no result."""
        return True

    def run(self, work: Work) -> object:
        """Edits one slice, and returns the result. One that needs the written slice is returned as a function."""
        raise NotImplementedError

    @staticmethod
    def summary(result: Any, verbose: bool) -> Lines:
        raise NotImplementedError


_Kind = TypeVar("_Kind", bound=Pass)


@record
class Neighbours:
    """The libraries that may share a process with a slice, the system's apart."""

    libraries: dict[str, Image]
    """By path."""
    missing: list[str]
    """The install names of those that are linked and were not found."""


@record
class Job:
    """Everything to be done to one file."""

    name: str
    passes: tuple[Pass, ...]
    archs: tuple[str, ...] = ()
    maps: tuple[LinkMap, ...] = ()
    debug_files: DebugFiles | None = None
    on_reorder: Callable[..., None] | None = None
    is_optional: bool = False
    """Whether its edits to the code may be given up, with a warning, if the file does not allow them."""
    find_neighbours: Callable[[Image], Neighbours] | None = None

    @property
    def optional_debug_files(self) -> DebugFiles | None:
        """A dSYM of the app alone need not cover its frameworks."""
        return self.debug_files and replace(self.debug_files, is_required=False)

    @property
    def edits_code(self) -> bool:
        return any(each.edits_code for each in self.passes)

    def get(self, kind: type[_Kind]) -> _Kind | None:
        return next((each for each in self.passes if isinstance(each, kind)), None)

    def without(self, *kinds: type[Pass]) -> Job:
        return replace(self, passes=tuple(each for each in self.passes if not isinstance(each, kinds)))

    def changing(self, kind: type[Any], **fields: object) -> Job:
        passes = (replace(each, **fields) if isinstance(each, kind) else each for each in self.passes)
        return replace(self, passes=tuple(passes))


@dataclass
class Work:
    """One slice on its way through the passes."""

    job: Job
    image: Image
    old_uuid: UUID | None
    chosen: list[str]
    """The architectures that the job is for."""
    signing: Signing | None = None
    tasks_digest: bytes = b""
    """For the UUID to remember, if any pass moves the code."""

    @cached_property
    def neighbours(self) -> Neighbours:
        assert self.job.find_neighbours
        return self.job.find_neighbours(self.image)

    @cached_property
    def original(self) -> Original:
        from ..symbols.names import Names, Original

        return Original(Names(self.image, self.job.maps, self.job.debug_files), self.old_uuid, self.chosen)
