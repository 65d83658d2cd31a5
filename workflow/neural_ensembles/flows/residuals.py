"""Models of gravity's residuals: the second stage's features, and the third stage's networks.

A pair's features are the residuals of the reverse pair, and of pairs of near or similar regions.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import NetworkTrainer, Sample
from neural_ensembles.estimators.model import Model
from neural_ensembles.flows.glm import DesignMatrix, TweedieGLM, apply_inverse_link
from neural_ensembles.flows.gravity import EncodedPairs
from neural_ensembles.flows.regions import Neighbors
from neural_ensembles.networks.losses import Tweedie
from neural_ensembles.networks.scg import ConjugateGradient
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.utils.jit import kernel
from neural_ensembles.utils.linear_algebra import compute_gram

# Pseudocounts of a ratio of observed to expected flow, in units of the dispersion.
RATIO_PSEUDOCOUNT = 1.5
SIMILARITY_PSEUDOCOUNT = 4.0
MIN_DENSE_FRACTION = 0.03  # of all pairs: with fewer measured, sparse matrices are faster
MAX_NETWORK_ROWS = 20_000
NETWORK_WEIGHT_STD = 0.5  # prior standard deviation


@dataclass(frozen=True, eq=False)
class ResidualFeatures:
    """Gravity's coefficients, and the observed and expected flows of the pairs it was fitted to."""

    coefficients: np.ndarray
    cells: np.ndarray  # origin * code count + destination, ascending
    sums: np.ndarray  # (2, cells): observed and expected, weighted by precision
    measured: np.ndarray  # (2, regions): whether a training pair has the region at that end
    neighbors: Neighbors
    similar_regions: Neighbors
    exponent: float  # shrinks observed flows towards the expected: see `Preset.exponent`

    @classmethod
    def from_fit(
        cls,
        gravity: TweedieGLM,
        pairs: EncodedPairs,
        flows: np.ndarray,
        is_training: np.ndarray,
        neighbors: Neighbors,
        exponent: float,
    ) -> Self:
        count, ends = len(neighbors.regions), (pairs.origins, pairs.destinations)
        means = apply_inverse_link(pairs.design @ gravity.coefficients)
        precision = (is_training & ~pairs.intrazonal) * means ** (1 - gravity.power)
        precision /= gravity.dispersion
        observed = means * (flows / means) ** exponent
        cells, indices = np.unique(pairs.origins * count + pairs.destinations, return_inverse=True)
        sums = np.array([np.bincount(indices, precision * side) for side in (observed, means)], "f")
        measured = np.array([np.bincount(end, is_training, count) > 0 for end in ends])
        residuals = _compute_log_ratio(sums, SIMILARITY_PSEUDOCOUNT), np.divmod(cells, count)
        similar = _find_similar_regions(sparse.coo_array(residuals, (count, count)))
        return cls(gravity.coefficients, cells, sums, measured, neighbors, similar, exponent)

    def has_new_region(self, origins: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        """Return True where no flow from the origin was measured, or none to the destination."""
        return ~(self.measured[0, origins] & self.measured[1, destinations])

    def compute_features(self, pairs: EncodedPairs) -> np.ndarray:
        """Return gravity's log mean, then log ratios of observed to expected on other pairs."""
        # Each pair, then each reverse pair.
        origins = np.concatenate([pairs.origins, pairs.destinations])
        destinations = np.concatenate([pairs.destinations, pairs.origins])
        near = self._sum_cells(self.neighbors, origins, destinations)
        similar = self._sum_cells(self.similar_regions, origins, destinations)
        reverse = near[0, :, len(pairs.origins) :]
        reliability = reverse[1] / (reverse[1] + 10 * RATIO_PSEUDOCOUNT)
        reverse_ratio = _compute_log_ratio(reverse) / self.exponent
        columns = [pairs.design @ self.coefficients, reverse_ratio, reliability * reverse_ratio]
        for sums in (*near[1:], *similar[1:]):
            columns += np.split(_compute_log_ratio(sums) / self.exponent, 2)
        # With these, the second stage can rescale the shrinkage of the random effects.
        return np.array([*columns, reliability, *pairs.compute_random_effects(self.coefficients)]).T

    def compute_new_region_features(self, pairs: EncodedPairs) -> np.ndarray:
        """Return for a new end: a flag, its neighbours' effect, and its own as the other end."""
        weights, columns = self.neighbors.matrix, []
        effects = self.coefficients[pairs.design.fixed_count :].reshape(-1, weights.shape[0])
        for end, regions in enumerate((pairs.origins, pairs.destinations)):
            measured = self.measured[end]
            nearby = weights @ (effects[end] * measured) / (weights @ measured.astype(float) + 0.2)
            columns += [(values * ~measured)[regions] for values in (1.0, nearby, effects[1 - end])]
        return np.column_stack(columns)

    def _sum_cells(
        self, neighbors: Neighbors, origins: np.ndarray, destinations: np.ndarray
    ) -> np.ndarray:
        """Return the weighted `sums` of each pair, with shape (4, 2, pairs).

        They are over the pair itself, then the neighbours of its origin, its destination, and both.
        """
        # These calls validate every index and length, which the kernel does not.
        weights, count = neighbors.matrix, len(neighbors.regions)
        order = np.ravel_multi_index((origins, destinations), (count, count)).argsort(kind="stable")
        sums = np.array(self.sums.reshape(2, len(self.cells)).T, np.float32, order="C")
        rows = self.cells.searchsorted(np.arange(count + 1) * count), self.cells % count, sums
        regions = weights.indices.reshape(count, -1).astype(np.int32)
        adjacent = regions, weights.data.reshape(count, -1)
        result = np.empty((4, 2, len(order)), np.float32)
        _sum_neighbors(*rows, *adjacent, origins, destinations, order, result)
        return result


@kernel
def _sum_neighbors(
    row_starts: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    origins: np.ndarray,
    destinations: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` from a CSR matrix of `sums`, visiting the pairs in an `order` sorted by origin."""
    # By destination: the origin's observed and expected flow, then those of its neighbours.
    row = np.zeros((len(neighbors), 4), np.float32)
    origin = -1
    for pair in order:
        if origins[pair] != origin:
            if origin >= 0:  # Clearing the whole row would take quadratic time.
                for cell in range(row_starts[origin], row_starts[origin + 1]):
                    row[columns[cell], 0] = row[columns[cell], 1] = 0
                for neighbor in neighbors[origin]:
                    for cell in range(row_starts[neighbor], row_starts[neighbor + 1]):
                        row[columns[cell], 2] = row[columns[cell], 3] = 0
            origin = origins[pair]
            for cell in range(row_starts[origin], row_starts[origin + 1]):
                row[columns[cell], 0], row[columns[cell], 1] = sums[cell, 0], sums[cell, 1]
            for k in range(neighbors.shape[1]):
                neighbor, weight = neighbors[origin, k], weights[origin, k]
                for cell in range(row_starts[neighbor], row_starts[neighbor + 1]):
                    row[columns[cell], 2] += weight * sums[cell, 0]
                    row[columns[cell], 3] += weight * sums[cell, 1]
        destination = destinations[pair]
        for index in range(4):
            total = np.float32(0)
            for k in range(neighbors.shape[1]):
                total += weights[destination, k] * row[neighbors[destination, k], index]
            out[index // 2, index % 2, pair] = row[destination, index]
            out[2 + index // 2, index % 2, pair] = total


def _compute_log_ratio(sums: np.ndarray, pseudocount: float = RATIO_PSEUDOCOUNT) -> np.ndarray:
    return np.log((sums[0] + pseudocount) / (sums[1] + pseudocount))


def _find_similar_regions(residuals: sparse.coo_array) -> Neighbors:
    """Weight regions by the squared cosine similarity of their residuals, outbound and inbound."""
    if residuals.nnz >= MIN_DENSE_FRACTION * np.prod(residuals.shape):
        dense = residuals.toarray()
        products = sparse.coo_array(compute_gram(dense.T) + compute_gram(dense))
    else:
        products = sparse.coo_array(residuals @ residuals.T + residuals.T @ residuals)
    norms = np.sqrt(products.diagonal()) + 1e-9
    cosines = products.data / norms[products.row] / norms[products.col]
    products.data = np.where(products.row != products.col, np.maximum(cosines, 0) ** 2, 0)
    products.data /= 2 * products.max(axis=1).toarray()[products.row] + 1e-6
    return Neighbors.from_sparse(products)


@dataclass(frozen=True)
class NetworkConfig:
    """An NCL ensemble for each fold of the pairs, which it leaves out. See `FlowRegressor`."""

    members: int
    hidden: int
    lam: float
    folds: int
    epochs: int
    weight_decay: float

    def train_networks(
        self,
        features: np.ndarray,
        log_means: np.ndarray,
        flows: np.ndarray,
        cells: np.ndarray,
        gravity: TweedieGLM,
        rng: np.random.Generator,
    ) -> tuple[Model, float, np.ndarray]:
        """Train networks on flow / mean. Return them, their weight and out-of-fold log ratios.

        A Tweedie loss with an offset equals one on flow / mean, weighted by mean ** (2 - power).
        Large tables are importance-sampled. Rows with equal `cells` are in the same fold.
        """
        means, power = apply_inverse_link(log_means), gravity.power
        importance = (means + flows) ** (2 - power)
        probabilities = np.minimum(MAX_NETWORK_ROWS * importance / importance.sum(), 1)
        rows = np.flatnonzero(rng.random(len(flows)) < probabilities)
        weights = (means ** (2 - power) / probabilities)[rows]

        preprocessor = Preprocessor.fit(features[rows])
        X = preprocessor.transform(features[rows])
        ratios = (flows / means)[rows, None].astype(np.float32)
        splitter = Splitter(len(rows), groups=cells[rows])
        sample = Sample(X, ratios, weights / weights.mean(), splitter, Tweedie(power))
        training, held_out = splitter.make_fold_masks(self.folds, rng)
        decay = self.weight_decay * gravity.dispersion / weights.sum()
        solver = ConjugateGradient(self.epochs, self.epochs, decay)
        trainer = NetworkTrainer((self.hidden,), "tanh", solver)
        result = trainer.train(
            sample, training, np.zeros_like(held_out), rng, self.members, self.lam
        )

        model = Model(preprocessor, Ensemble.from_mean_output(result.networks))
        log_ratios = predict_log_ratios(model, features)
        for fold, fold_mask in enumerate(held_out):
            members = result.networks[fold * self.members : (fold + 1) * self.members]
            fold_model = Model(preprocessor, Ensemble.from_mean_output(members))
            log_ratios[rows[fold_mask]] = predict_log_ratios(fold_model, features[rows[fold_mask]])

        # The networks' weight is the coefficient of their out-of-fold predictions.
        penalties = np.array([gravity.dispersion / NETWORK_WEIGHT_STD**2])
        design = DesignMatrix.from_blocks(log_ratios[:, None])
        stacker = TweedieGLM(np.zeros(1), penalties, power)
        stacker = stacker.fit_newton(design, flows, offset=log_means, tolerance=1e-8)
        return model, float(stacker.coefficients[0].clip(0, 1)), log_ratios


def predict_log_ratios(networks: Model, features: np.ndarray) -> np.ndarray:
    return np.log(networks.predict(features)[:, 0].clip(0.05, 20))
