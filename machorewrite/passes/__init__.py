"""One pass for each thing that a user asks for, and the pipeline that runs them. This file lists them.

A pass never prints and never touches a file. It may import `symbols` and every layer below.
"""

from typing import Annotated, NotRequired, TypedDict

from ..inputs.options import Option, StrPath
from .convert import Convert, ConvertRequest
from .convert.result import ConvertResult
from .declaration import Job, Lines, Pass
from .inject import Inject, InjectRequest
from .inject.result import InjectResult
from .instrument import Instrument, InstrumentOptions
from .instrument.result import InstrumentResult
from .lazy import Lazy, LazyRequest
from .lazy.result import LazyLibrary
from .rebind import Rebind, RebindRequest
from .rebind.result import Rebound
from .reorder import Reorder, ReorderRequest
from .reorder.result import ReorderResult
from .resolve_weak import ResolveWeak, ResolveWeakRequest
from .resolve_weak.result import ResolveWeakResult
from .sign import Sign, SignOptions
from .sign.result import SignResult

__all__ = ["PASSES", "ApplyOptions", "Convert", "Inject", "Instrument", "Job", "Lazy", "Lines", "Pass", "Rebind",
           "Sign", "SliceResult"]  # fmt: skip
PASSES: list[type[Pass]] = [Convert, Rebind, ResolveWeak, Inject, Lazy, Instrument, Reorder, Sign]
"""In the order that they run."""


class ApplyOptions(
    ConvertRequest,
    RebindRequest,
    ResolveWeakRequest,
    InjectRequest,
    LazyRequest,
    InstrumentOptions,
    ReorderRequest,
    SignOptions,
    total=False,
):
    config: Annotated[
        StrPath | None, Option("Take options from here. [default: machorewrite.toml]", "FILE.toml", config=None)
    ]


class SliceResult(TypedDict):
    arch: str
    skipped: NotRequired[str]
    uuid: NotRequired[str | None]
    notes: list[str]
    convert: NotRequired[ConvertResult]
    rebind: NotRequired[list[Rebound]]
    resolve_weak: NotRequired[ResolveWeakResult]
    inject: NotRequired[InjectResult]
    lazy: NotRequired[list[LazyLibrary]]
    reorder: NotRequired[ReorderResult]
    instrument: NotRequired[InstrumentResult]
    sign: NotRequired[SignResult]
