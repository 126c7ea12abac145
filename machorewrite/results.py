"""What each operation returns, and what `--json` prints. Fields are only ever added."""

from typing import NotRequired, TypedDict

JSON_VERSION = 1


class FixupCost(TypedDict):
    form: str
    table_bytes: int
    dirty_pages: int


class SegmentLinking(TypedDict):
    segment: str
    page_in_linking: bool
    reason: str


class ConvertResult(TypedDict):
    converted: int
    rebases: int
    binds: int
    pointer_format: str | None
    minimum_os: str | None
    before: FixupCost
    after: FixupCost
    segments: list[SegmentLinking]


class LineNote(TypedDict):
    line: str
    code: str
    reason: str


class ReorderResult(TypedDict):
    already_applied: bool
    lines: int
    matched: int
    unknown: list[LineNote]
    pinned: list[LineNote]
    not_honoured: list[LineNote]
    functions: int
    functions_moved: int
    functions_pinned: int
    pages_before: int
    pages_after: int
    pages_fewest: int
    branches_left: int
    branch_pages: int


class TaskResult(TypedDict):
    task: str
    section: str
    stage: str | None
    added: bool
    deferred: bool


class InjectResult(TypedDict):
    tasks: list[TaskResult]
    run_stages: list[str]


class Rebound(TypedDict):
    old: str
    new: str
    slots: int


class InstrumentResult(TypedDict):
    already_applied: bool
    functions: int
    hooked: int
    skipped: dict[str, int]


class SignResult(TypedDict):
    identifier: str
    hashes: list[str]
    entitlements: bool
    hardened_runtime: bool


class SliceResult(TypedDict):
    arch: str
    skipped: NotRequired[str]
    uuid: NotRequired[str | None]
    notes: list[str]
    convert: NotRequired[ConvertResult]
    rebind: NotRequired[list[Rebound]]
    inject: NotRequired[InjectResult]
    reorder: NotRequired[ReorderResult]
    instrument: NotRequired[InstrumentResult]
    sign: NotRequired[SignResult]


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
    dsym: str | None
    verified: "list[Verified] | None"
    """With `verify`, the checker's result for each slice that changed."""


class OrderedSlice(TypedDict):
    arch: str
    traces: int
    functions: int
    unnamed: int
    pages_now: int
    pages_fewest: int


class OrderResult(TypedDict):
    version: int
    input: str
    output: str
    dry_run: bool
    estimated: bool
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


class InspectedSlice(TypedDict):
    path: str
    arch: str
    uuid: str | None
    platforms: list[str]
    functions: int
    libraries: list[Library]
    fixups: FixupCounts
    class_loads: list[LaunchEntry]
    category_loads: list[LaunchEntry]
    initializers: list[LaunchEntry]
    tasks: list[LaunchEntry]
    main: LaunchEntry | None
    signature: SignatureFacts
    order: NotRequired[ReorderResult]
    estimated_saving_ms: NotRequired[float]
    suggestions: list[Suggestion]


class InspectResult(TypedDict):
    version: int
    input: str
    passed: bool
    fault_cost_ms: float
    slices: list[InspectedSlice]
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
