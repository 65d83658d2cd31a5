"""`predict` against scikit-learn's bagged networks of the same count and size."""

from typing import Any

from benchmarks.harness import Case, Work
from benchmarks.tables import compute_rmse, make_friedman

HIDDEN = (32, 32)


def _prepare_predict(model: Any, row_count: int) -> Work:
    model.fit(*make_friedman(2000))
    X, y = make_friedman(row_count, seed=1)
    return lambda: compute_rmse(y, model.predict(X))


def prepare_ncl(row_count: int) -> Work:
    from neural_ensembles import NCLRegressor

    return _prepare_predict(NCLRegressor(hidden=HIDDEN, random_state=0), row_count)


def prepare_scikit_learn(row_count: int) -> Work:
    from sklearn.ensemble import BaggingRegressor
    from sklearn.neural_network import MLPRegressor

    from neural_ensembles import NCLRegressor

    network = MLPRegressor(hidden_layer_sizes=HIDDEN, learning_rate_init=0.01, max_iter=20)
    network_count = NCLRegressor.members * NCLRegressor.folds
    return _prepare_predict(BaggingRegressor(network, network_count, random_state=0), row_count)


IMPLEMENTATIONS = {"NCL": prepare_ncl, "scikit-learn": prepare_scikit_learn}
CASES = [
    Case("predict", f"{row_count:,} by 20", IMPLEMENTATIONS, {"row_count": row_count})
    for row_count in (1, 1000, 1_000_000)
]
