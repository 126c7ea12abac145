"""Makes functions of tasks' assembly. Each step handles all the snippets at once, so that the cost is linear."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from ...edit.code_space import add_functions, write_function
from ...image.imports import stubs
from ...image.model import Image
from ...inputs.files import name_bytes
from ...inputs.order_file import FAMILY, Line
from ...inputs.tasks import Task
from ...runtime.assembler import assemble_all
from ...runtime.snippet import Locate, Shape, Snippet
from ...support import RewriteError
from ...support.columns import ints
from ...symbols.names import Original
from ...symbols.targets import bodies_behind, no_such_symbol
from .records import Local


class Snippets:
    def __init__(self, image: Image, original: Original, tasks: Sequence[Task]) -> None:
        self._image, self._original = image, original
        sources = list(dict.fromkeys(self._source(task) for task in tasks if task.assembly))
        self._by_source = dict(zip(sources, assemble_all(sources, image.is_x86_64)))
        names = dict.fromkeys(each.symbol for snippet in self._by_source.values() for each in snippet.references)
        self._symbols = self._find(list(names)) if names else {}

    def functions(self, tasks: Sequence[Task], entries: list[int]) -> list[Local]:
        """For each task that has assembly: the function among `entries` that holds it already, or a new one."""
        image, snippets = self._image, [self._by_source[self._source(task)] for task in tasks if task.assembly]
        if not snippets:
            return []
        locate = self._locator()
        # Two texts that differ only in spelling are one task.
        keys = [(snippet.code, snippet.key(locate)) for snippet in snippets]
        distinct = dict(zip(keys, snippets))
        present = self._present(list(distinct.values()), entries, locate)
        found = {key: Local.at(image, entry) for key, entry in zip(distinct, present) if entry is not None}
        if new := {key: snippet for key, snippet in distinct.items() if key not in found}:
            addresses = add_functions(image, [len(snippet.code) for snippet in new.values()])
            locate = self._locator()  # Making room may have shifted the image.
            for (key, snippet), address in zip(new.items(), addresses):
                write_function(image, address, snippet.linked(address, locate))
                found[key] = Local.at(image, address)
        return [found[key] for key in keys]

    def _present(self, snippets: list[Snippet], entries: list[int], locate: Locate) -> list[int | None]:
        bodies = bodies_behind(self._image, self._original, entries)
        places = dict.fromkeys((entry, at) for entry in entries for at in (entry, bodies.get(entry, entry)))

        @cache
        def index(shape: Shape) -> dict[tuple[object, ...], list[tuple[int, int, bytes]]]:
            by_key: dict[tuple[object, ...], list[tuple[int, int, bytes]]] = {}
            for entry, at in places:
                with suppress(RewriteError):  # The image may end sooner.
                    code = self._image.read(ints(range(at, at + shape.size)), "u1").astype("u1").tobytes()
                    by_key.setdefault(shape.key(code, at), []).append((entry, at, code))
            return by_key

        def entry_of(snippet: Snippet) -> int | None:
            alike = index(snippet.shape).get(snippet.key(locate), [])
            return next((entry for entry, at, code in alike if snippet.linked(at, locate) == code), None)

        return list(map(entry_of, snippets))

    def _locator(self) -> Locate:
        return cache(lambda name: self._symbols[name].now(self._image))

    def _source(self, task: Task) -> str:
        arch = self._image.arch
        keys = [key for key in (arch, FAMILY.get(arch, arch), "") if key in task.assembly]
        if not keys or (not keys[0] and len({FAMILY.get(each, each) for each in self._original.chosen}) > 1):
            raise RewriteError(f"a task has no assembly for {arch}. Give asm.{arch}, or choose slices with --arch.")
        # The last RET keeps a snippet that lacks one from running on into the next function.
        return task.assembly[keys[0]] + "\nret"

    def _find(self, names: list[str]) -> dict[str, Local]:
        lines, called = [Line(name_bytes(name)) for name in names], cache(lambda: stubs(self._image))
        symbols = {}
        for name, line, found in zip(names, lines, self._original.names.resolve(lines)):
            if len(found) > 1:
                raise RewriteError(f"{len(found)} symbols are named {line}. Give the one you mean its own name.")
            if not found and line.name not in called():
                raise no_such_symbol(self._original, line)
            symbols[name] = Local(found[0], 0) if found else Local.at(self._image, called()[line.name])
        return symbols
