import numpy as np

from neural_ensembles.ensembles.ensemble import aggregate_predictions


def test_vote_and_median_use_member_weights():
    probabilities = np.array([[[0.9], [0.1]], [[0.9], [0.1]], [[0.4], [0.6]]])
    assert aggregate_predictions(probabilities, np.array([1, 1, 2.1]), "vote").argmax() == 1
    values = np.array([5.0, 1.0, 3.0]).reshape(3, 1, 1)
    assert aggregate_predictions(values, np.ones(3), "median") == 3
    assert aggregate_predictions(values, np.array([3.0, 1, 1]), "median") == 5
