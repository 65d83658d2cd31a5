"""Load a user's method: a scikit-learn estimator, or a function that selects from a pool."""

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.methods.registry import Method
from neural_ensembles.networks.architecture import Networks

if TYPE_CHECKING:  # scikit-learn is slow to import
    from sklearn.base import BaseEstimator

type SelectionFunction = Callable[..., ArrayLike]


def select_classifiers(methods: Iterable[Method]) -> list[Method]:
    return [method for method in methods if not is_plugin_regressor(method)]


def is_plugin_regressor(method: Method) -> bool:
    if not (method.source and hasattr(load_plugin(method), "__sklearn_tags__")):
        return False
    from sklearn.base import is_regressor

    return is_regressor(load_plugin(method))


@cache
def load_plugin(method: Method) -> BaseEstimator | SelectionFunction:
    """Import `method.source`. An estimator is cached, so clone it before fitting."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        plugin = resolve_name(str(method.source))
    except (ImportError, AttributeError) as error:
        raise ValueError(f"methods.{method.name}: cannot load {method.source}: {error}") from error
    if is_estimator(plugin):
        return plugin() if isinstance(plugin, type) else plugin
    try:
        inspect.signature(plugin).bind(None, None, **_get_rng_argument(plugin, None))
    except TypeError, ValueError:
        raise ValueError(
            f"methods.{method.name}: {method.source} is neither a scikit-learn estimator nor a "
            "function of (predictions, labels)."
        ) from None
    return plugin


def is_estimator(plugin: object) -> bool:
    return all(hasattr(plugin, name) for name in ("fit", "predict", "get_params"))


def _get_rng_argument(select: SelectionFunction, rng: object) -> dict[str, object]:
    return {"rng": rng} if "rng" in inspect.signature(select).parameters else {}


def compute_member_weights(
    method: Method, member_predictions: np.ndarray, selection_data: Sample, rng: np.random.Generator
) -> np.ndarray:
    """Call a selection function, and return each member's vote weight.

    `member_predictions` is `[member, class, row]`. Each row of `selection_data` is repeated by its
    bootstrap count. The function returns member indices, a boolean mask or float weights.
    """
    select = load_plugin(method)
    rows = np.repeat(np.arange(len(selection_data)), np.rint(selection_data.weights).astype(int))
    predictions = member_predictions[..., rows].transpose(0, 2, 1)
    labels = selection_data.Y[rows].argmax(axis=1)
    selection = select(predictions, labels, **_get_rng_argument(select, rng))

    member_count = len(member_predictions)
    values = np.asarray(sorted(selection) if isinstance(selection, set) else selection)
    weights = _convert_to_weights(values, member_count)
    if not (weights.any() and np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError(
            f"methods.{method.name} must return the indices of one or more members, from 0 to "
            f"{member_count - 1}, or for each member a boolean or a float weight. Weights must be "
            f"finite, not negative and not all 0. It returned {selection!r}."
        )
    return weights


def _convert_to_weights(values: np.ndarray, member_count: int) -> np.ndarray:
    """Return a weight for each member. All are 0 if `values` is invalid."""
    is_integer = values.dtype.kind in "iu"
    # With more than two members, a 0 or 1 for each can only be a mask.
    is_mask = is_integer and member_count > 2 and np.isin(values, (0, 1)).all()
    if values.shape == (member_count,) and (is_mask or values.dtype.kind in "bf"):
        return values.astype(float)
    if is_integer and values.ndim == 1 and np.isin(values, range(member_count)).all():
        return np.bincount(values, minlength=member_count).astype(float)
    return np.zeros(member_count)


def build_weighted_vote(networks: Networks, weights: np.ndarray) -> Ensemble:
    """Return the weighted vote of the networks whose weight is positive."""
    return Ensemble(networks[weights > 0], weights[weights > 0], "vote")
