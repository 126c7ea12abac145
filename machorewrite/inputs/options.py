"""An option is declared once, as an annotated key of a TypedDict. Its keyword, flag and config key follow from that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args, get_origin

from ..support import RewriteError
from ..support.records import record

StrPath: TypeAlias = str | PathLike[str]


class Guessed(str):
    """A value that the surroundings suggest and the user did not give. It is used only where it fits."""


@record
class Option:
    help: str
    metavar: str | None = None
    flag: str = ""
    """Where it is not the keyword with dashes."""
    config: Literal["image", "run"] | None = "image"
    """What a config file can set it for."""
    needs: tuple[str, ...] = ()
    """It does nothing without one of these."""
    most: int | None = None
    excludes: str = ""
    """The option that it contradicts."""
    # The annotation gives these.
    kind: type = str
    is_list: bool = False
    choices: tuple[str, ...] = ()


@cache
def declared(options: type) -> dict[str, Option]:
    found = {}
    for name, annotated in options.__annotations__.items():
        hint, option = get_args(annotated)
        lists = [member for member in (hint, *get_args(hint)) if get_origin(member) is Sequence]
        hint = get_args(lists[0])[0] if (is_list := bool(lists)) else hint
        members = get_args(hint) or (hint,)
        found[name] = replace(
            option,
            flag=option.flag or "--" + name.replace("_", "-"),
            kind=Path if PathLike[str] in members else next((k for k in (bool, int, float) if k in members), str),
            is_list=is_list,
            choices=get_args(members[0]) if get_origin(members[0]) is Literal else (),
        )
    return found


def check_values(given: Mapping[str, Any], options: type) -> None:
    """The command line checks ranges too, but a config file and the API do not pass through it."""
    known = declared(options)
    for name, option in known.items():
        if (value := given.get(name)) is not None and option.most is not None and not 0 <= value <= option.most:
            raise RewriteError(f"{option.flag} cannot be {value}. Give a number from 0 to {option.most:,}.")
        if value and given.get(option.excludes):
            raise RewriteError(contradiction(option, known))
        is_given = value or (option.kind is int and value is not None)
        if is_given and option.needs and not any(map(given.get, option.needs)):
            needed = known[option.needs[0]].flag
            raise RewriteError(f"{option.flag} does nothing without {needed}. Give both, or neither.")


def contradiction(option: Option, known: Mapping[str, Option]) -> str:
    flags = sorted([option.flag, known[option.excludes].flag])
    return f"{' and '.join(flags)} contradict each other. Give one of them."


DryRun = Annotated[bool, Option("Do everything but write.", config=None)]
Dsym = Annotated[
    Sequence[StrPath] | StrPath | None, Option("The binary's dSYM, or a folder of them.", "DSYM", config="run")
]


class ChoosingOptions(TypedDict, total=False):
    archs: Annotated[Sequence[str], Option("Work on this slice only.", "ARCH", "--arch", "run")]
    images: Annotated[
        Sequence[str], Option("Work on this binary of a bundle.", "NAME", "--image", None, excludes="all_images")
    ]
    all_images: Annotated[bool, Option("Work on every binary of a bundle.", config="run", excludes="images")]
    strict: Annotated[bool, Option("Treat warnings as errors.", config="run")]


class MapOptions(TypedDict, total=False):
    maps: Annotated[Sequence[StrPath], Option("Take names from this slice's link map.", "LINKMAP", "--map")]


class OutputOptions(ChoosingOptions, total=False):
    output: Annotated[StrPath | None, Option("Write here, and leave BINARY as it is.", config="run")]
    dsym: Dsym
    dsym_output: Annotated[
        StrPath | None, Option("Write the dSYM here, and leave --dsym as it is.", "DSYM", "", "run", ("dsym",))
    ]
    address_map: Annotated[StrPath | None, Option("Save where the code went, for `translate`.", "FILE", config="run")]
    codesign: Annotated[
        str | None, Option("Sign what was rewritten with the system's codesign.", "IDENTITY", config="run")
    ]
    verify: Annotated[bool, Option("Compare the result with the original, and write only if it passes.", config="run")]
    dry_run: DryRun


class RewriteOptions(OutputOptions, total=False):
    sign: Annotated[bool, Option("Leave the result unsigned.", flag="--no-sign", config="run")]
