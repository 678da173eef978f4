import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from farm import Axis, Cube, Variable
from farm.seeds import make_cells
from farm.store.layout import Layout

seeded = settings(derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(1, 12), min_size=1, max_size=4)


def cube_of(shape, seconds=1.0, name="", variables=1):
    axes = tuple(Axis(f"a{number}", range(length)) for number, length in enumerate(shape))
    return Cube(axes, tuple(Variable(f"v{each}", "1", "v") for each in range(variables)), seconds, name)


def all_seeds(cube, seed=1):
    return make_cells(cube, seed, np.indices(cube.shape).reshape(len(cube.shape), -1)).seeds.reshape(
        cube.shape
    )


@seeded
@given(shapes, st.floats(1e-5, 100))
def test_blocks_cover_each_cell_once(shape, seconds):
    layout = Layout.choose(cube_of(shape, seconds))
    covered = np.zeros(shape, int)
    for block in range(len(layout)):
        covered[layout.where(block)] += 1
        last = math.prod(layout.shape_of(block)) - 1
        index = tuple(int(each[0]) for each in layout.indices(block, np.array([last])))
        assert layout.locate(index) == (block, last)
    assert (covered == 1).all()
    assert layout.cells_in(np.arange(len(layout))) == covered.size


@seeded
@given(st.lists(st.integers(30, 300), min_size=4, max_size=4), st.floats(1e-5, 1))
def test_large_campaigns_get_blocks_of_seconds_and_bounded_memory(shape, seconds):
    cube = cube_of(shape, seconds, variables=10)
    cells = math.prod(Layout.choose(cube).block_shape)
    assert cells * seconds <= 20
    assert cells * 41 <= 96 * 2**20
    if cube.size * seconds > 64 * 20:
        assert cells * seconds >= 5


@seeded
@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=8, unique=True), st.integers(0, 2**63 - 1)
)
def test_a_seed_follows_its_coordinates_not_its_position(values, seed):
    def seeds(xs, count):
        return all_seeds(Cube((Axis("x", xs), Axis("n", range(count))), (), 1), seed)

    assert (seeds(values[::-1], 9)[::-1][1:, :4] == seeds(values[1:], 4)).all()


def test_a_seed_ignores_how_a_number_was_written():
    def seed(value):
        return all_seeds(Cube((Axis("x", [value]),), (), 1))[0]

    assert seed(0.1 + 0.2) == seed(0.3)
    assert seed(5) == seed(5.0)
    assert seed(-0.0) == seed(0.0)
    assert seed(6e-21) != seed(6.00001e-21)


def test_seeds_are_distinct_and_uniform_across_cells_cubes_and_campaigns():
    shape = (40, 40, 40)
    seeds = np.stack([all_seeds(cube_of(shape, name=name), seed) for name in ("", "b") for seed in (0, 1, 2)])
    assert len(np.unique(seeds)) == seeds.size
    uniform = seeds / 2.0**64
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3
    for axis in range(4):
        assert abs(np.corrcoef(uniform.ravel(), np.roll(uniform, 1, axis).ravel())[0, 1]) < 0.007
