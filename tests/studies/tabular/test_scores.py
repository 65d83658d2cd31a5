import numpy as np
import pytest
from sklearn import metrics

from neural_ensembles.studies.tabular.dataset import Targets
from neural_ensembles.studies.tabular.objective import Objective
from neural_ensembles.studies.tabular.scores import (
    compute_calibration_curve,
    compute_ranking_curve,
    estimate_auc,
    score_errors,
    score_improvement,
)


def test_auc_and_gain_intervals_have_nominal_coverage():
    rng, rows = np.random.default_rng(0), np.arange(300)
    true_auc = 0.7602  # of two normal distributions one standard deviation apart
    true_gain = 0.5
    is_covered = []
    for _ in range(400):
        positive = rows < 45
        auc = estimate_auc(rng.normal(size=300) + positive, positive, rows)
        outputs, baseline_outputs = rng.normal(0, [[1], [2]], (2, 300))
        scores = score_improvement(
            outputs, baseline_outputs, Targets.from_values(np.zeros(300)), Objective()
        )
        is_covered.append([auc.contains(true_auc), scores["gain"].contains(true_gain)])
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_curves_match_scikit_learn_with_tied_probabilities():
    rng, clusters = np.random.default_rng(0), np.arange(3000)
    probabilities = rng.beta(1, 4, 3000).round(2)
    positive = rng.random(3000) < probabilities
    auc = estimate_auc(probabilities, positive, clusters).estimate
    assert auc == pytest.approx(metrics.roc_auc_score(positive, probabilities))
    precision, recall, thresholds = metrics.precision_recall_curve(positive, probabilities)
    curve = compute_ranking_curve(probabilities, positive)[::-1]
    assert curve["precision"].to_numpy() == pytest.approx(precision[:-1])
    assert curve["recall"].to_numpy() == pytest.approx(recall[:-1])
    flagged_fractions = [(probabilities >= threshold).mean() for threshold in thresholds]
    assert curve["acted_on"].tolist() == pytest.approx(flagged_fractions)
    bins = compute_calibration_curve(probabilities, positive, clusters)
    assert bins["expected"].between(bins["low"], bins["high"]).sum() >= 8


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_weighted_scores_with_exposure_match_scikit_learn(loss, power):
    y, predicted, weights, exposures = np.random.default_rng(0).gamma(2, size=(4, 200))
    y[: 50 * (power < 2)] = 0
    scores = score_errors(
        predicted, Targets(y, np.arange(200), weights, exposures), Objective([loss])
    )
    deviance = metrics.mean_tweedie_deviance(
        y / exposures, predicted / exposures, sample_weight=weights * exposures, power=power
    )
    assert {metric: score.estimate for metric, score in scores.items()} == pytest.approx(
        {
            "deviance": deviance * np.average(exposures, weights=weights),
            "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
            "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
            "bias": np.average(predicted - y, weights=weights),
        }
    )
