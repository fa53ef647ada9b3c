"""The loader model's claims about every file order, checked by trying every order."""

from dataclasses import replace
from itertools import permutations

from hypothesis import example, given, settings
from hypothesis import strategies as st

from reshard.model.options import Options
from reshard.planner import loader as model
from reshard.planner.loader import Loader

any_files = st.lists(st.integers(1, 24), min_size=1, max_size=6)
near_equal_files = st.builds(
    lambda each, more: [each + extra for extra in more],
    st.integers(1, 12),
    st.lists(st.integers(0, 1), min_size=1, max_size=6),
)
files = any_files | near_equal_files
loaders = st.builds(
    Loader,
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from(["by-node", "by-node", "accelerate"]),
)


def in_every_order(files, loader):
    return [model.steps_per_rank(order, loader) for order in set(permutations(files))]


@settings(max_examples=300, deadline=None)
@given(files, loaders)
@example([9, 8, 8, 8], Loader(2, 2, 4))
def test_no_file_order_leaves_the_predicted_bounds(files, loader):
    fewest, most = model.step_range(files, loader)
    apart = model.most_apart(files, loader)
    for steps in in_every_order(files, loader):
        assert fewest <= min(steps) <= max(steps) <= most
        assert max(steps) - min(steps) <= apart


@settings(max_examples=200, deadline=None)
@given(st.data(), st.integers(2, 3), st.integers(1, 3), st.integers(1, 5), st.booleans())
def test_some_order_reaches_each_bound_of_near_equal_shards(data, gpus, workers, batch, drop):
    count = gpus * data.draw(st.integers(1, 6 // gpus))
    each, longer = data.draw(st.integers(1, 12)), data.draw(st.integers(0, count))
    files, loader = (
        [each + 1] * longer + [each] * (count - longer),
        Loader(gpus, workers, batch, drop),
    )
    seen = [count for steps in in_every_order(files, loader) for count in steps]
    assert model.step_range(files, loader) == (min(seen), max(seen))


@settings(max_examples=200, deadline=None)
@given(files, st.integers(1, 4), st.integers(1, 3))
@example([2, 2, 1, 1], 2, 2)
def test_equal_steps_without_a_batch_size_hold_at_every_batch_size(files, gpus, workers):
    if model.always_equal(files, Options(target_gpus=(gpus,), workers=workers)):
        for batch in (1, 2, 3, 5):
            loader = Loader(gpus, workers, batch)
            for each in (loader, replace(loader, drop_last=True)):
                assert all(len(set(steps)) == 1 for steps in in_every_order(files, each))


def test_ranks_that_share_every_file_evenly_are_not_called_uneven():
    assert model.always_equal([4, 40, 400], Options(target_gpus=(2,), workers=2))
    assert model.always_equal([3, 40, 401], Options(target_gpus=(2,), batch_size=8))
