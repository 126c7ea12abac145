"""What each operation returns, and what `--json` prints. Fields are only ever added."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from .passes import SliceResult
from .passes.convert.result import FixupCost, SegmentLinking
from .passes.reorder.result import ReorderResult

JSON_VERSION = 1


class ImageResult(TypedDict):
    path: str
    changed: bool
    slices: list[SliceResult]


class RewriteResult(TypedDict):
    version: int
    input: str
    output: str
    changed: bool
    dry_run: bool
    images: list[ImageResult]
    warnings: list[str]
    codesign: list[str]
    """Commands that are left to run."""
    codesigned: list[str]
    """What `codesign` was run on."""
    dsym: str | None
    dsyms: list[str]
    """Where dSYMs were written. `dsym` is the first."""
    verified: "list[Verified] | None"
    """With `verify`, the checker's result for each slice that changed."""


class OrderedBlocks(TypedDict):
    functions: int
    """Those whose blocks are known. The others count whole."""
    bytes: int
    pages: int


class OrderedSlice(TypedDict):
    image: str
    arch: str
    traces: int
    functions: int
    unnamed: int
    pages_now: int
    pages_fewest: int
    blocks: NotRequired[OrderedBlocks]
    """With a trace of blocks: what ran, and the pages that it would fill."""


class OrderResult(TypedDict):
    version: int
    input: str
    output: str
    dry_run: bool
    estimated: bool
    files: list[str]
    """The order files: one, or one for each image in the folder `output`."""
    slices: list[OrderedSlice]
    warnings: list[str]


class Library(TypedDict):
    name: str
    kind: str
    imports: int
    unused: bool


class FixupCounts(FixupCost):
    rebases: int
    binds: int
    lazy_binds: int
    weak_binds: int
    segments: list[SegmentLinking]


class LaunchEntry(TypedDict):
    name: str
    address: int
    stage: str | None


class SignatureFacts(TypedDict):
    kind: str
    identifier: str | None
    entitlements: bool
    hardened_runtime: bool
    faults: list[str]


class Suggestion(TypedDict):
    text: str
    command: str
    kind: str
    weight: int
    """What ranks it among its kind: pages, or initializers."""


class NextStep(Suggestion):
    image: str


class InspectedSlice(TypedDict):
    path: str
    arch: str
    uuid: str | None
    platforms: list[str]
    size: int
    functions: int
    weak_lookups: int
    libraries: list[Library]
    fixups: FixupCounts
    class_loads: list[LaunchEntry]
    category_loads: list[LaunchEntry]
    initializers: list[LaunchEntry]
    tasks: list[LaunchEntry]
    main: LaunchEntry | None
    signature: SignatureFacts
    order: NotRequired[ReorderResult]
    order_refused: NotRequired[str]
    """Why its order could not be tried."""
    estimated_saving_ms: NotRequired[float]
    suggestions: list[Suggestion]


Costs: TypeAlias = dict[str, int | None]
"""By the keys of a budget. None for what was not measured."""


class LaunchImage(TypedDict):
    path: str
    arch: str
    costs: Costs
    unreadable: str | None


class MissingLibrary(TypedDict):
    name: str
    needed_by: str
    weak: bool


class LazyBlocker(TypedDict):
    image: str
    code: str
    symbol: str
    reason: str


class LaunchLibrary(TypedDict):
    name: str
    path: str | None
    """None if it is not at hand."""
    linked_by: list[str]
    state: str
    """`unused`, `able` to be lazy, `lazy` already, or `blocked`."""
    blockers: list[LazyBlocker]
    used_at_launch: bool | None
    """Whether startup code refers to it. None without an order or a trace."""
    leaving: list[str]
    """The images that would leave the launch with it."""
    warnings: list[str]


class AppLaunch(TypedDict):
    arch: str
    is_bundle: bool
    images: list[LaunchImage]
    """In the order they load, from the main executable."""
    total: Costs
    not_loaded: list[str]
    missing: list[MissingLibrary]
    libraries: list[LaunchLibrary]
    next_steps: list[NextStep]


class BudgetCheck(TypedDict):
    image: str | None
    """None for the total."""
    arch: str
    key: str
    cap: int
    value: int | None
    passed: bool


class Change(TypedDict):
    image: str
    kind: str
    change: str
    name: str
    """Empty if it has none. For an order, the figures in words."""
    count: int


class CostChange(TypedDict):
    image: str | None
    key: str
    before: int
    after: int


class Comparison(TypedDict):
    main: str
    arch: str
    is_whole: bool
    """If not, only the images that both sides have were compared."""
    changes: list[Change]
    costs: list[CostChange]


class InspectResult(TypedDict):
    version: int
    input: str
    passed: bool
    fault_cost_ms: float
    slices: list[InspectedSlice]
    """Of the main executable, or the images that were asked for."""
    other_slices: list[InspectedSlice]
    """Of the other images that load at launch."""
    launches: list[AppLaunch]
    budget: list[BudgetCheck]
    baseline: NotRequired[list[Comparison]]
    faults: list[str]
    warnings: list[str]


class Translation(TypedDict):
    address: int
    translated: int | None


class TranslateResult(TypedDict):
    version: int
    path: str
    arch: str
    to: str
    addresses: list[Translation]


class Checked(TypedDict):
    path: str
    part: str
    faults: list[str]


class CheckResult(TypedDict):
    version: int
    input: str
    passed: bool
    checked: list[Checked]


class Unproved(TypedDict):
    function: str | None
    """None if it has no symbol."""
    address: int
    """In the original."""
    reason: str


class Verified(Checked):
    skipped: bool
    compared: bool
    warnings: list[str]
    changes: list[str]
    counts: dict[str, int]
    unproved: list[Unproved]


class VerifyResult(TypedDict):
    version: int
    input: str
    original: str | None
    passed: bool
    checked: list[Verified]
    warnings: list[str]


class TimedFunction(TypedDict):
    name: str
    symbol: str
    """As the binary spells it, or its address if it has no name."""
    kind: Literal["load", "initializer", "task"]
    stage: str | None
    """Of a task, or of a deferred `+load`."""
    image: str
    arch: str
    address: int | None
    """None for an import."""
    runs: int
    calls: int
    unfinished: int
    """The calls that never returned. The times leave them out, and are None if there is no other."""
    median_us: float | None
    """Of the total of its calls in each run."""
    self_us: float | None
    """The same, less the timed calls inside it."""
    least_us: float | None
    most_us: float | None
    defer: str | None
    """The command that would take it off the launch."""


class TimedCall(TypedDict):
    function: int
    """A position in `functions`."""
    thread: int
    depth: int
    start_us: float
    duration_us: float
    """If it never returned, until the end of the call around it, or else of what was recorded."""
    returned: bool


class TimedLaunch(TypedDict):
    process: int
    traces: list[str]
    main_us: float | None
    """Like each start, it counts from the launch's first timed call."""
    calls: list[TimedCall]


class TimedMain(TypedDict):
    image: str
    arch: str
    runs: int
    median_us: float


class TimelineResult(TypedDict):
    version: int
    input: str
    chrome: str | None
    html: str | None
    mains: list[TimedMain]
    functions: list[TimedFunction]
    """Slowest first."""
    launches: list[TimedLaunch]
    warnings: list[str]
