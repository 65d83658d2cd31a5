"""Trained networks with vote weights, and the aggregation of their predictions."""

from dataclasses import dataclass, replace

import numpy as np

from neural_ensembles.networks.architecture import Networks
from neural_ensembles.utils.threads import map_threads

AGGREGATIONS = ("mean", "blend", "vote", "median")
PREDICTION_CHUNK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Each voter has one of `weights`, and averages `networks_per_voter` consecutive networks."""

    networks: Networks
    weights: np.ndarray
    aggregation: str
    networks_per_voter: int = 1

    @classmethod
    def from_equal_vote(cls, networks: Networks) -> Ensemble:
        """Use a majority vote for classification, and the mean for regression."""
        aggregation = "vote" if networks.architecture.widths[-1] > 1 else "mean"
        return cls(networks, np.ones(len(networks)), aggregation)

    @classmethod
    def from_mean_output(cls, networks: Networks) -> Ensemble:
        """Average before the inverse link: logits, for example."""
        return cls(networks, np.ones(len(networks)), "mean")

    @classmethod
    def from_mean_prediction(cls, networks: Networks, networks_per_voter: int = 1) -> Ensemble:
        """Average after the inverse link: probabilities, for example."""
        weights = np.ones(len(networks) // networks_per_voter)
        return cls(networks, weights, "blend", networks_per_voter)

    def __len__(self) -> int:
        return len(self.networks)

    def shift_outputs(self, shift: np.ndarray) -> Ensemble:
        """Return a copy with `shift[output]` added to every network's output bias."""
        networks = self.networks[:]
        bias_row = networks.architecture.widths[-2]
        networks.layers[-1][:, bias_row] += shift
        return replace(self, networks=networks)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return `[row, output]`: regression values, or class scores that sum to 1."""
        starts = range(0, max(len(X), 1), PREDICTION_CHUNK_ROWS)
        chunks = [X[start : start + PREDICTION_CHUNK_ROWS] for start in starts]
        return np.concatenate(map_threads(self._predict_chunk, chunks))

    def _predict_chunk(self, X: np.ndarray) -> np.ndarray:
        loss, outputs = self.networks.architecture.loss, self.networks.compute_outputs(X)
        if self.networks_per_voter > 1:
            shape = len(self.weights), self.networks_per_voter, *outputs.shape[1:]
            outputs = outputs.reshape(shape).mean(axis=1)
        if self.aggregation == "mean":
            return loss.invert_link(aggregate_predictions(outputs, self.weights, "mean")).T
        return aggregate_predictions(loss.invert_link(outputs), self.weights, self.aggregation).T


def predict_members(networks: Networks, X: np.ndarray) -> np.ndarray:
    """Return `[member, output, row]`: regression values or class probabilities."""
    return networks.architecture.loss.invert_link(networks.compute_outputs(X))


def one_hot_votes(probabilities: np.ndarray) -> np.ndarray:
    """Return a `[member, class, row]` mask of each member's most probable class."""
    return probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])[:, None]


def aggregate_predictions(values: np.ndarray, weights: np.ndarray, aggregation: str) -> np.ndarray:
    """Reduce `values[member, output, row]` to `[output, row]` by weighted mean, median or vote."""
    if aggregation == "median":
        order = np.argsort(values, axis=0, kind="stable")
        median_rank = (np.cumsum(weights[order], axis=0) >= weights.sum() / 2).argmax(axis=0)
        median_member = np.take_along_axis(order, median_rank[None], axis=0)
        return np.take_along_axis(values, median_member, axis=0)[0].astype(float)
    mean = _sum_weighted(values, weights) / weights.sum()
    if aggregation != "vote":
        return mean
    votes = _sum_weighted(one_hot_votes(values), weights)
    tiebreak_weight = get_tiebreak_weight(weights)
    return (votes + tiebreak_weight * mean) / (weights.sum() + tiebreak_weight)


def get_tiebreak_weight(weights: np.ndarray) -> float:
    """Return the vote weight of the mean probability, which breaks ties.

    With equal weights it counts as one more voter, which smooths the scores but overturns no vote.
    """
    return weights[0] if (weights == weights[0]).all() else 1e-9 * weights.sum()


def _sum_weighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Accumulate member by member, so that a row's rounding does not depend on the other rows."""
    total = np.zeros(values.shape[1:])
    for member_values, weight in zip(values, weights, strict=True):
        total += member_values * weight
    return total
