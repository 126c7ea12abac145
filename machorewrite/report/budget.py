"""Judges a launch by the caps of a config. A cap on what was not measured does not pass."""

from collections.abc import Iterator, Mapping, Sequence

from ..results import AppLaunch, BudgetCheck, Costs, InspectedSlice
from ..support import shown, some
from .costs import IMAGES, STARTUP_PAGES, costs_of
from .suggestions import is_stale


def check_total(caps: Mapping[str, int], launch: AppLaunch, slices: Mapping[str, InspectedSlice]) -> list[BudgetCheck]:
    """An image that has no order may run nothing at launch, so it leaves startup pages measured. See `doubts`."""

    def is_gap(path: str, costs: Costs, key: str) -> bool:
        if not (piece := slices.get(path)):
            return True  # Nor are the libraries that it loads known.
        is_ordered = "order" in piece or "order_refused" in piece
        return key != IMAGES and costs[key] is None and (key != STARTUP_PAGES or is_ordered)

    checks = []
    for key, cap in caps.items():
        has_gap = any(is_gap(image["path"], image["costs"], key) for image in launch["images"])
        checks.append(_check(None, launch["arch"], key, cap, None if has_gap else launch["total"][key]))
    return checks


def check_image(caps: Mapping[str, int], path: str, arch: str, piece: InspectedSlice | None) -> list[BudgetCheck]:
    costs = costs_of(piece)
    return [_check(path, arch, key, cap, costs[key]) for key, cap in caps.items()]


def _check(image: str | None, arch: str, key: str, cap: int, value: int | None) -> BudgetCheck:
    return {"image": image, "arch": arch, "key": key, "cap": cap, "value": value,
            "passed": value is not None and value <= cap}  # fmt: skip


def fault_of(check: BudgetCheck) -> str:
    place, key = f"{shown(check['image'] or 'the whole launch')} ({check['arch']})", check["key"]
    if check["value"] is not None:
        return f"{place}: {key} is {check['value']:,}, over the budget of {check['cap']:,}. Lower it, or raise the cap."
    remedy = "Give --order with orders that match" if key == STARTUP_PAGES else "Relink what cannot be read"
    return f"{place}: {key} has a budget, but could not be measured. {remedy}, or remove the cap."


def doubts(caps: Mapping[str, int], launch: AppLaunch) -> Iterator[str]:
    """Why a total may be too low."""
    place = f"{shown(launch['images'][0]['path'])} ({launch['arch']})"
    if caps and (absent := sorted({each["name"] for each in launch["missing"] if not each["weak"]})):
        yield f"{place}: the budget's totals leave out {some(absent)}. Inspect a bundle that holds what it links."
    unordered = [shown(each["path"]) for each in launch["images"] if each["costs"][STARTUP_PAGES] is None]
    if STARTUP_PAGES in caps and 0 < len(unordered) < len(launch["images"]):
        yield f"{place}: the budget's {STARTUP_PAGES} leaves out {some(unordered)}. Give each an order."


def stale_orders(slices: Sequence[InspectedSlice]) -> Iterator[str]:
    """Lines that match nothing are on no page, so going stale makes an order look better."""
    for piece in slices:
        if (order := piece.get("order")) and is_stale(order):
            yield (f"{shown(piece['path'])} ({piece['arch']}): the budget's {STARTUP_PAGES} counts only "
                   f"{order['matched']:,} of the order's {order['lines']:,} lines. Record it again.")  # fmt: skip
