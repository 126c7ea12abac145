"""The packer gathers what is listed, keeps every rule, and does work in proportion to the problem."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from machorewrite.layout.packing import Problem, pack
from machorewrite.layout.packing.board import Board
from machorewrite.layout.packing.bulky import place_bulky
from machorewrite.layout.packing.holes import close_holes
from machorewrite.layout.packing.window import lay_window


def random_problem(rng: random.Random) -> Problem:
    count, grain = rng.choice([1, 3, 20, 200]), rng.choice([1, 4, 16])
    cap, ragged = grain * rng.choice([1, 2, 4, 64]), rng.choice([0, 0.03, 0.5])
    sizes = [
        grain * int(rng.expovariate(0.1) + 1) + (rng.random() < ragged) * rng.randrange(grain) for _ in range(count)
    ]
    size = np.array(sizes)
    start = 0x10000 + np.cumsum(size) - size
    modulus = np.minimum(start & -start, cap)
    listed = rng.sample(range(count), rng.randint(1, count))
    is_listed = np.isin(np.arange(count), listed)

    def some(share: float) -> np.ndarray:
        return np.array([rng.random() < share for _ in range(count)])

    fixed = some(rng.choice([0, 0.05, 0.4])) & ~is_listed
    departed = some(rng.choice([0, 0.05])) & ~is_listed & ~fixed
    thunk_size = 5 * (some(rng.choice([0, 0.2])) & is_listed & (size >= 5))
    padding = np.array([rng.randrange(min(grain, length)) for length in sizes])
    floor = 0x10000 - rng.choice([0, 64, 4096])
    return Problem(start, size, padding, modulus, start % modulus, fixed, thunk_size, listed, departed, floor,
                   rng.choice([floor, int(start[count // 3])]), rng.choice([0, 0, 512]))  # fmt: skip


def test_solutions_keep_every_rule() -> None:
    solved = 0
    for seed in range(400):
        problem = random_problem(random.Random(seed))
        packing = pack(problem)
        if packing.shortfall:
            continue
        solved += 1
        start, present = packing.start, ~problem.departed
        assert (start[problem.fixed] == problem.start[problem.fixed]).all(), seed
        assert (start % problem.modulus == problem.residue).all(), seed
        has_branch = (problem.thunk_size > 0) & (start != problem.start)
        taken = [*zip(start[present], (start + problem.size - problem.padding)[present])]
        taken += zip(problem.start[has_branch], (problem.start + problem.thunk_size)[has_branch])
        ceiling = problem.start[-1] + problem.size[-1] + problem.above
        taken = [(0, problem.floor), *sorted(taken), (ceiling, ceiling)]
        assert all(one[1] <= other[0] for one, other in pairwise(taken)), seed
    assert solved > 200


def tiled(sizes: list[int], cap: int, listed: list[int], room: int = 0) -> Problem:
    """Nothing is fixed, and the window is at the floor."""
    size = np.array(sizes)
    start = 0x10000 + np.cumsum(size) - size
    modulus, zeros, floor = np.minimum(start & -start, cap), np.zeros_like(size), 0x10000 - room
    return Problem(start, size, zeros, modulus, start % modulus, zeros > 0, zeros, listed, zeros > 0, floor, floor)


def ordinary_sizes(rng: random.Random, count: int, grain: int) -> list[int]:
    return [grain * int(rng.expovariate(0.1) + 1) for _ in range(count)]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("share", [10, 2, 1])
def test_listed_atoms_lie_in_order_from_the_window_with_no_gap(seed: int, share: int) -> None:
    rng = random.Random(seed)
    problem = tiled(ordinary_sizes(rng, 400, 4), 4, listed := rng.sample(range(400), 400 // share))
    if share > 1:
        problem = replace(problem, window=int(problem.start[rng.randrange(100)]))
    packing, size = pack(problem), problem.size[listed]
    assert not packing.shortfall
    assert packing.start[listed].tolist() == (problem.window + np.cumsum(size) - size).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_listed_atoms_gather_around_obstacles_and_at_their_alignment(seed: int) -> None:
    rng = random.Random(seed)
    problem = tiled(ordinary_sizes(rng, 2000, 4), 16, listed := rng.sample(range(2000), 200), room=1024)
    problem.fixed[sorted(set(range(0, 2000, 50)) - set(listed))] = True
    packing, size = pack(problem), problem.size[listed]
    start = packing.start[listed]
    assert not packing.shortfall
    assert problem.window <= start.min() and (start + size).max() <= problem.window + 1.3 * size.sum()
    assert np.mean(np.diff(start) > 0) > 0.8


def test_atoms_that_are_not_in_the_way_stay() -> None:
    problem = tiled([16] * 100, 16, [90, 50, 70])
    assert np.flatnonzero(pack(problem).start != problem.start).tolist() == [0, 1, 2, 50, 70, 90]


def compiled_code_among_assembly(count: int, is_assembly_fixed: bool) -> Problem:
    """A tenth is short and unaligned, and a quarter of the rest is pinned."""
    rng, sizes, fixed = random.Random(0), [], []
    while len(sizes) < count:
        if rng.random() < 0.05:
            sizes += [first := rng.randrange(1, 60), second := rng.randrange(1, 60), 128 - first - second]
            fixed += [is_assembly_fixed] * 3
        else:
            sizes.append(16 * int(rng.lognormvariate(2.5, 1.2) + 1))
            fixed.append(rng.random() < 0.25)
    listed = [atom for atom in rng.sample(range(len(sizes)), count // 10) if not fixed[atom]]
    return replace(tiled(sizes, 32, listed, room=1024), fixed=np.array(fixed))


def test_pinned_assembly_does_not_set_the_grain() -> None:
    assert compiled_code_among_assembly(1000, is_assembly_fixed=True).grain == 16
    assert compiled_code_among_assembly(1000, is_assembly_fixed=False).grain < 16


def with_no_exact_fill(holes: int) -> Problem:
    """Each listed atom leaves 64 bytes, and every other atom's size is a multiple of 48."""
    sizes = [96] * holes + ([64] + [96, 144] * 12) * holes
    return tiled(sizes, 16, [atom for atom, size in enumerate(sizes) if size == 64], room=8 * holes)


def test_the_whole_pool_is_not_gone_through_for_every_hole(monkeypatch: pytest.MonkeyPatch) -> None:
    seen = []

    def counted(board: Board, also: int) -> int:
        seen[-1] += 2 * len(board.pool.atoms())  # Once to choose `also`, and once to place it.
        return place_bulky(board, also)

    monkeypatch.setattr("machorewrite.layout.packing.holes.place_bulky", counted)
    for holes in 600, 2400:
        seen.append(0)
        board = Board(with_no_exact_fill(holes).on_grid())  # `pack` may be compiled, and would not see the patch.
        lay_window(board)
        close_holes(board)
    assert seen[0] > 100 * 600, "the problem is too easy to show anything"
    assert seen[1] < 5 * seen[0]
