import numpy as np
import pytest

from service.engine.data.holdout import assign_folds, hold_out

Y = np.random.default_rng(0).choice(4, 1003, p=[0.8, 0.15, 0.049, 0.001]).astype(float)


@pytest.mark.parametrize("k", [2, 5, 20])
def test_folds_are_even_in_size_and_in_each_class(k):
    folds = assign_folds(Y, True, k, 0)
    for rows in [folds, *(folds[label == Y] for label in range(4))]:
        assert np.ptp(np.bincount(rows, minlength=k)) <= 1


def test_a_holdout_takes_its_share_of_each_class_but_never_all():
    assert hold_out(np.repeat([0.0, 1, 2], [100, 10, 1]), True, 0.9, 0).nonzero()[0].searchsorted(
        [100, 110, 111]
    ).tolist() == [90, 99, 99]


def test_every_row_is_as_likely_to_be_held():
    y = np.zeros(20)
    held = np.mean([hold_out(y, False, 0.25, seed) for seed in range(2000)], axis=0)
    first = np.mean([assign_folds(y, False, 4, seed) == 0 for seed in range(2000)], axis=0)
    assert np.abs(np.concatenate([held, first]) - 0.25).max() < 0.04


def test_stored_models_will_find_the_same_rows():
    y = np.arange(12) % 3 == 0
    assert assign_folds(y * 1.0, True, 3, 7).tolist() == [0, 1, 2, 2, 1, 0, 1, 0, 0, 2, 1, 2]
    assert hold_out(y * 1.0, True, 0.25, 7).nonzero()[0].tolist() == [3, 5, 11]
