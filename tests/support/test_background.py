"""Work on two cores fails as it would on one."""

from threading import Event

import pytest

from machorewrite.support.background import on_both_cores


def test_the_first_item_with_an_error_decides_though_it_fails_last() -> None:
    second_failed = Event()

    def work(item: str) -> None:
        if item == "first":
            assert second_failed.wait(30)
        second_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match="first"):
        on_both_cores(work, ["first", "second"])
