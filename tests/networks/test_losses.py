"""Each loss, against the scikit-learn metric of the same name."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from neural_ensembles.networks import losses

CASES = [
    (losses.SquaredError(), metrics.mean_squared_error, 0.5),
    (losses.AbsoluteError(), metrics.mean_absolute_error, 1),
    (losses.Quantile(0.8), partial(metrics.mean_pinball_loss, alpha=0.8), 2),
    (losses.Poisson(), metrics.mean_poisson_deviance, 0.5),
    (losses.Gamma(), metrics.mean_gamma_deviance, 0.5),
    (losses.Tweedie(1.3), partial(metrics.mean_tweedie_deviance, power=1.3), 0.5),
]


@pytest.mark.parametrize(("loss", "metric", "factor"), CASES, ids=lambda p: getattr(p, "name", ""))
def test_loss_is_proportional_to_metric_up_to_a_constant(loss, metric, factor):
    rng = np.random.default_rng(0)
    y = rng.lognormal(size=(1, 150))
    output_sets = rng.normal(size=(2, 1, 150)) * [[[0.3]], [[2.0]]]
    actual = [loss.compute_loss_and_gradient(outputs, y)[0].mean() for outputs in output_sets]
    expected = [factor * metric(y[0], loss.invert_link(outputs)[0]) for outputs in output_sets]
    assert actual[1] - actual[0] == pytest.approx(expected[1] - expected[0], rel=1e-4)
