"""Whatever the packer calls a solution must be one."""

import random
from itertools import pairwise

import numpy as np

from machorewrite.code.packing import Problem, pack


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
    left_behind = 5 * (some(rng.choice([0, 0.2])) & is_listed & (size >= 5))
    padding = np.array([rng.randrange(min(grain, length)) for length in sizes])
    floor = 0x10000 - rng.choice([0, 64, 4096])
    return Problem(start, size, padding, modulus, start % modulus, fixed, left_behind, listed, departed, floor,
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
        has_branch = (problem.left_behind > 0) & (start != problem.start)
        taken = [*zip(start[present], (start + problem.size - problem.padding)[present])]
        taken += zip(problem.start[has_branch], (problem.start + problem.left_behind)[has_branch])
        ceiling = problem.start[-1] + problem.size[-1] + problem.above
        taken = [(0, problem.floor), *sorted(taken), (ceiling, ceiling)]
        assert all(one[1] <= other[0] for one, other in pairwise(taken)), seed
    assert solved > 200
