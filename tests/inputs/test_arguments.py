"""The API refuses a bad value with a RewriteError, and takes a lone value for a list of one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import machorewrite as api
from harness import LAUNCH, LAUNCH_ORDER, write_order
from machorewrite import RewriteError
from machorewrite.inputs.arguments import checked_options
from machorewrite.inputs.options import declared
from machorewrite.operations.options import InspectOptions, OrderOptions
from machorewrite.passes import ApplyOptions

APP = LAUNCH.path
BAD: dict[type, list[object]] = {
    Path: [3, b"x", "", "a\0b", "\ud800", True, {"a": 1}, [[]]],
    str: [3, b"x", "a\0b", "\ud800", True, [None]],
    bool: ["no", 0.5, [True]],
    int: ["1", 1.5, -1, True, 10**5000],
    float: ["1", -0.5, float("nan"), float("inf"), True],
}


@pytest.mark.parametrize("options", [ApplyOptions, InspectOptions, OrderOptions])
def test_every_option_is_checked(options: type) -> None:
    for name, option in declared(options).items():
        for value in BAD[option.kind] + ["neither"] * bool(option.choices):
            with pytest.raises(RewriteError):
                checked_options({name: value}, options)
        if option.is_list:
            for value, items in (("ab", ("ab",)), (Path("ab"), ("ab",)), (None, ()), (iter("ab"), ("a", "b"))):
                assert checked_options({name: value}, options) == {name: items}


def test_a_switch_may_be_a_number_or_none() -> None:
    given = {"strict": 1, "dry_run": 0, "verify": None}
    assert checked_options(given, ApplyOptions) == {"strict": True, "dry_run": False, "verify": False}


PATH_TAKERS: dict[str, Callable[[Any], object]] = {
    "apply": lambda path: api.apply(path, to="chained"),
    "config": lambda path: api.apply(APP, config=path, dry_run=True),
    "instrument": lambda path: api.instrument(path),
    "output": lambda path: api.sign(APP, output=path),
    "order-file": lambda path: api.reorder(APP, path, dry_run=True),
    "order-binary": lambda path: api.order(path, output="never", dry_run=True),
    "order-output": lambda path: api.order(APP, output=path),
    "traces": lambda path: api.order(APP, path, output="never", dry_run=True),
    "inspect": lambda path: api.inspect(path),
    "dsym": lambda path: api.inspect(APP, dsym=path),
    "translate": lambda path: api.translate(path, [1]),
    "check": lambda path: api.check_signature(path),
    "verify": lambda path: api.verify(path),
    "verify-dsym": lambda path: api.verify(APP, dsym=path),
    "rewritten": lambda path: api.verify(APP, path),
}


@pytest.mark.parametrize("taker", PATH_TAKERS)
def test_bad_paths(taker: str, tmp_path: Path) -> None:
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    for path in (3, "a\0b", tmp_path / ("x" * 300), tmp_path / "loop" / "x", tmp_path / "file" / "x"):
        with pytest.raises(RewriteError):
            PATH_TAKERS[taker](path)
    with pytest.raises(RewriteError, match="is empty"):
        PATH_TAKERS[taker]("")


def test_what_is_required_cannot_be_none() -> None:
    for call in (lambda: api.convert(APP, None, dry_run=True), lambda: api.reorder(APP, None, dry_run=True),
                 lambda: api.inspect(None), lambda: api.order(APP, output=None)):  # fmt: skip
        with pytest.raises(RewriteError, match="cannot be None"):
            call()


def test_an_unknown_keyword_is_a_type_error() -> None:
    with pytest.raises(TypeError, match="'colour'"):
        api.sign(APP, strict="wrong too", colour=True)


def test_a_lone_value_is_a_list_of_one(out: Path) -> None:
    moves = out.with_name("moves.json")
    api.reorder(APP, LAUNCH_ORDER, output=out, archs="arm64", address_map=moves)
    assert api.check_signature(out, archs="arm64")["passed"]
    assert api.verify(out, archs="arm64")["passed"]
    assert api.inject(APP, "_main", dry_run=True) == api.inject(APP, ["_main"], dry_run=True)
    assert api.rebind(APP, "_printf=_main", dry_run=True) == api.rebind(APP, ["_printf=_main"], dry_run=True)
    listed = str(write_order(out.parent, ["_main"]))
    assert api.order(APP, listed, output=out, dry_run=True)["slices"][0]["traces"] == 1
    for address in ("100004000", 0x100004000):
        assert api.translate(moves, address) == api.translate(moves, [0x100004000])
    for address in (-1, 1.5, [None]):
        with pytest.raises(RewriteError, match="addresses cannot be"):
            api.translate(moves, address)
