"""The NCL of Yao, Fischer and Brown, for many trials and λ values at once, and its error metrics.

λ schedules and a λ for each pair of members are the extensions proposed in their section 5.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neural_ensembles.ensembles.ncl import Evolution
from neural_ensembles.networks.architecture import Architecture, Networks
from neural_ensembles.networks.online_sgd import ORDERS, OnlineSGD
from neural_ensembles.search.problem import SearchResult, check_parameter
from neural_ensembles.utils.seeds import make_rng

STOPPING_RULES = ("best", "first_rise")
INITIAL_LAMS = (0.0, 0.5, 0.9, 1.0)

# Returns the λ matrices for the next `validate_every` epochs. The arguments are the fraction of
# training done, the initial λ matrices, and the ensembles' ARVs at each validation so far.
Schedule = Callable[[float, np.ndarray, list[np.ndarray]], np.ndarray]


def compute_arv(actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the average relative variance (equation 6) along the last axis. It equals 1 - R²."""
    actual = np.asarray(actual, dtype=float)
    return np.mean(np.square(predicted - actual), axis=-1) / actual.var()


@dataclass(frozen=True)
class Decomposition:
    """For M members, MSE = squared_bias + variance / M + (1 - 1/M) covariance."""

    squared_bias: float
    variance: float
    covariance: float


def decompose_error(actual: np.ndarray, outputs: np.ndarray) -> Decomposition:
    """Decompose the MSE of the mean of `outputs[trial, member, row]` (Ueda and Nakano 1996)."""
    outputs = np.asarray(outputs, dtype=float)
    member_count, expected = outputs.shape[1], outputs.mean(axis=0)
    deviations = outputs - expected
    variance = np.mean(deviations**2)
    cross_products = np.mean(deviations.sum(axis=1) ** 2) - member_count * variance
    covariance = cross_products / max(member_count * (member_count - 1), 1)
    squared_bias = np.mean((expected.mean(axis=0) - actual) ** 2)
    return Decomposition(float(squared_bias), float(variance), float(covariance))


class TrainingArrays(NamedTuple):
    """Inputs and targets, scaled to about [0, 1]."""

    X: np.ndarray
    y: np.ndarray

    def shuffle_rows(self, rng: np.random.Generator) -> TrainingArrays:
        order = rng.permutation(len(self.y))
        return TrainingArrays(self.X[order], self.y[order])


@dataclass(frozen=True)
class OnlineNCL:
    """An ensemble of logistic networks and its training settings, by default those of section 4.2.

    `sweep` describes `hidden`, `order` and `stopping`. Every λ is multiplied by `lam_scale`. With
    `fresh_weights`, each λ has its own initial weights.
    """

    members: int
    hidden: int | Sequence[int]
    epochs: int = 2048
    validate_every: int = 64
    rate: float = 0.1
    momentum: float = 0.8
    initial_weights: float = 0.5
    lam_scale: float = 1.0
    order: str = "fixed"
    stopping: str = "best"
    fresh_weights: bool = False

    def __post_init__(self) -> None:
        for name in ("members", "hidden", "epochs", "validate_every"):
            _check_count(name, getattr(self, name))
        is_valid = np.shape(self.hidden) in [(), (self.members,)]
        rule = f"one size, or one for each of {self.members} members"
        check_parameter("hidden", self.hidden, is_valid, rule)
        for name, choices in ("order", ORDERS), ("stopping", STOPPING_RULES):
            value = getattr(self, name)
            check_parameter(name, value, value in choices, f"one of {choices}")

    def train(
        self,
        training: TrainingArrays,
        validation: TrainingArrays | None,
        lams: Sequence[ArrayLike],
        trials: int | Sequence[int],
        rng: np.random.Generator,
        schedule: Schedule | None = None,
        rates: Sequence[float] | None = None,
    ) -> Networks:
        """Return networks ordered by λ, trial and member; without `validation`, the last weights.

        A λ is a number, or a matrix with an entry for each ordered pair of members. `trials` is
        one count for all `lams`, or a count for each. `rates` gives each λ its own learning rate.
        """
        check_parameter("lams", lams, not np.isscalar(lams) and len(lams), "a non-empty list")
        _check_count("trials", trials)
        trial_counts = np.broadcast_to(trials, len(lams))
        rate = self.rate if rates is None else np.repeat(rates, trial_counts)
        widths = np.broadcast_to(self.hidden, self.members).tolist()
        architecture = Architecture((training.X.shape[1], max(widths), 1), "logistic", "logistic")
        matrices = np.array([self._to_matrix(lam) for lam in lams])
        result, seeds = self._initialize_trials(architecture, matrices, trial_counts, rng)
        sgd = OnlineSGD(result, widths, rate, self.momentum, self.order, seeds)
        matrices = np.repeat(matrices, trial_counts, axis=0)
        result_weights = result.values.reshape(len(matrices), -1)  # a view, by ensemble
        active = np.arange(len(matrices))  # the ensembles that have not stopped
        errors, best_errors = np.full((2, len(matrices)), np.inf)
        history: list[np.ndarray] = []
        for epoch in range(0, self.epochs, self.validate_every):
            current = schedule(epoch / self.epochs, matrices, history) if schedule else matrices
            epoch_count = min(self.validate_every, self.epochs - epoch)
            sgd.run_epochs(*training, current[active] * self.lam_scale, epoch_count)
            if validation is None:
                continue
            networks = _get_finite_networks(sgd)
            errors[active] = self.score(networks, validation)
            history.append(errors.copy())
            has_improved = errors[active] < best_errors[active]
            best_errors = np.minimum(best_errors, errors)
            weights = networks.values.reshape(len(active), -1)
            if self.stopping == "best":
                result_weights[has_improved] = weights[has_improved]
                continue
            result_weights[active] = weights
            active = active[has_improved]
            if not len(active):
                break
            sgd.retain_ensembles(has_improved)
        return _get_finite_networks(sgd) if validation is None else result

    def predict_members(self, networks: Networks, X: np.ndarray) -> np.ndarray:
        """Return `[ensemble, member, row]`."""
        return networks.compute_outputs(X).reshape(-1, self.members, len(X))

    def predict(self, networks: Networks, X: np.ndarray) -> np.ndarray:
        """Return `[ensemble, row]`."""
        return self.predict_members(networks, X).mean(axis=1)

    def score(self, networks: Networks, data: TrainingArrays) -> np.ndarray:
        """Return each ensemble's ARV."""
        return compute_arv(data.y, self.predict(networks, data.X))

    def _initialize_trials(
        self,
        architecture: Architecture,
        lams: np.ndarray,
        trial_counts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Networks, np.ndarray]:
        """Return each ensemble's initial weights, and the seed of its row order."""
        max_count = int(trial_counts.max())

        def draw_trials(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            network_count = max_count * self.members
            networks = architecture.initialize_networks(network_count, rng, self.initial_weights)
            return networks.values, rng.spawn(1)[0].integers(2**64, size=max_count, dtype=np.uint64)

        if self.fresh_weights:
            seed = int(rng.integers(2**32))
            draws = [draw_trials(make_rng(seed, lam.tolist())) for lam in lams]
        else:
            draws = [draw_trials(rng)] * len(lams)
        weights, seeds = [], []
        for (values, order_seeds), count in zip(draws, trial_counts, strict=True):
            weights.append(values[: count * self.members])
            seeds.append(order_seeds[:count])
        return Networks.from_parts(architecture, weights), np.concatenate(seeds)

    def _to_matrix(self, lam: ArrayLike) -> np.ndarray:
        matrix, shape = np.asarray(lam, float), (self.members, self.members)
        is_valid = matrix.shape in [(), shape] and np.isfinite(matrix).all()
        check_parameter("Each of lams", lam, is_valid, f"a finite number or a {shape} matrix")
        return np.broadcast_to(matrix, shape)


def _check_count(name: str, value: ArrayLike) -> None:
    counts = np.asarray(value)
    is_valid = np.issubdtype(counts.dtype, np.integer) and counts.min() >= 1
    check_parameter(name, value, is_valid, "an integer of at least 1")


def _get_finite_networks(sgd: OnlineSGD) -> Networks:
    networks = sgd.get_networks()
    if not np.isfinite(networks.values).all():
        raise FloatingPointError("Training diverged. Lower λ or rate, or scale X and y.")
    return networks


def sweep(
    X: ArrayLike,
    y: ArrayLike,
    *,
    members: int,
    hidden: int | Sequence[int],
    lams: Sequence[ArrayLike],
    trials: int,
    epochs: int,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    seed: int = 0,
    schedule: Schedule | None = None,
    order: str = "fixed",
    stopping: str = "best",
) -> pd.DataFrame:
    """Train `trials` ensembles for each λ by online NCL, and return their ARV.

    X and y must be scaled to about [0, 1]. `validation` and `test` are `(X, y)` pairs. `hidden` is
    one size for all members, or a size for each. A λ is a number, or a matrix whose entry (i, j)
    penalizes member i's correlation with member j. Every λ starts from the same weights. A
    `schedule`, such as `linear_schedule()`, changes λ during training.

    `order` is "fixed" (one shuffle for all trials), "shuffled" (one for each trial and epoch) or
    "drawn" (sampling with replacement). Validation runs every 64 epochs. `stopping` is "best" (keep
    the weights with the lowest validation error) or "first_rise" (stop when it first rises, and
    keep those weights). Without `validation`, the last weights are kept.

    The result has a row for each `lam` and `trial`, with `train_arv`, and with `validation_arv`
    and `test_arv` if those partitions are given.
    """
    ncl = OnlineNCL(members, hidden, epochs, order=order, stopping=stopping)
    partitions = validate_partitions(train=(X, y), validation=validation, test=test)
    order_rng, weight_rng = np.random.default_rng(seed).spawn(2)
    training = partitions["train"].shuffle_rows(order_rng)
    networks = ncl.train(training, partitions.get("validation"), lams, trials, weight_rng, schedule)
    labels = [(lam, trial) for lam in lams for trial in range(trials)]
    scores = {f"{name}_arv": ncl.score(networks, data) for name, data in partitions.items()}
    return pd.DataFrame(labels, columns=["lam", "trial"]).assign(**scores)


def validate_partitions(**pairs: tuple[ArrayLike, ArrayLike] | None) -> dict[str, TrainingArrays]:
    """Check and convert the `(X, y)` pairs that are not None. `train` is required."""
    partitions = {name: _to_arrays(name, *pair) for name, pair in pairs.items() if pair is not None}
    X, y = partitions["train"]
    for name, data in partitions.items():
        if data.X.shape[1] != X.shape[1]:
            raise ValueError(f"The {name} rows have {data.X.shape[1]} inputs, not {X.shape[1]}.")
    if y.min() < -0.5 or y.max() > 1.5:
        span = f"{y.min():g} to {y.max():g}"
        raise ValueError(f"y ranges from {span}, but logistic outputs need it scaled to [0, 1].")
    return partitions


def _to_arrays(name: str, inputs: ArrayLike, targets: ArrayLike) -> TrainingArrays:
    X, y = np.asarray(inputs, np.float32), np.asarray(targets, np.float32)
    if X.ndim != 2 or y.shape not in [(len(X),), (len(X), 1)]:
        shapes = f"shapes {X.shape} and {y.shape}"
        raise ValueError(f"The {name} rows need a 2-D X and one y for each row, not {shapes}.")
    if not (np.isfinite(X).all() and np.isfinite(y).all()):
        raise ValueError(f"The {name} rows contain missing or infinite values.")
    if len(np.unique(y)) < 2:
        raise ValueError(f"The {name} target is constant, so its ARV is undefined.")
    return TrainingArrays(X, y.ravel())


def linear_schedule(end: float = 1.0) -> Schedule:
    """Interpolate λ linearly from its initial value to `end` at the end of training."""
    check_parameter("end", end, -np.inf < end <= 1, "a finite number of at most 1")
    return lambda progress, lams, history: lams + progress * (end - lams)


def steered_schedule(step: float = 0.1, lowest: float = -1.0) -> Schedule:
    """Raise each ensemble's λ by `step` when its validation error falls, and lower it otherwise.

    A larger λ fits the training rows more closely, so λ falls as overfitting begins. It stays
    between `lowest` and 1.
    """
    check_parameter("step", step, 0 < step < np.inf, "positive and finite")
    check_parameter("lowest", lowest, lowest <= 1, "at most 1")

    def compute_lams(progress: float, lams: np.ndarray, history: list[np.ndarray]) -> np.ndarray:
        if progress and not history:
            raise ValueError("steered_schedule requires validation rows, but validation is None.")
        for before, after in pairwise(history):
            lams = np.clip(lams + np.where(after < before, step, -step)[:, None, None], lowest, 1)
        return lams

    return compute_lams


def combine_schedules(schedules: Sequence[Schedule | None]) -> Schedule:
    """Apply the i-th schedule to the trials of the i-th λ. None leaves that λ constant."""

    def compute_lams(progress: float, lams: np.ndarray, history: list[np.ndarray]) -> np.ndarray:
        lams, groups = lams.copy(), np.split(np.arange(len(lams)), len(schedules))
        for schedule, group in zip(schedules, groups, strict=True):
            if schedule:
                lams[group] = schedule(progress, lams[group], [errors[group] for errors in history])
        return lams

    return compute_lams


def evolve_lam(
    X: ArrayLike,
    y: ArrayLike,
    *,
    validation: tuple[ArrayLike, ArrayLike],
    members: int,
    hidden: int | Sequence[int],
    pairwise: bool = True,
    generations: int = 20,
    trials: int = 4,
    epochs: int = 2048,
    seed: int = 0,
) -> SearchResult:
    """Search by IFEP for the λ with the lowest mean validation ARV over `trials` ensembles.

    The arguments are those of `sweep`, which accepts the result's `x` as a λ. It is a matrix with
    an entry for each ordered pair of members; without `pairwise`, all entries are equal.
    """
    check_parameter("validation", validation, validation is not None, "an (X, y) pair")
    ncl = OnlineNCL(members, hidden, epochs)
    training, holdout = validate_partitions(train=(X, y), validation=validation).values()
    training = training.shuffle_rows(make_rng(seed, "order"))
    return search_lams(ncl, training, holdout, pairwise, generations, trials, seed)


def search_lams(
    ncl: OnlineNCL,
    training: TrainingArrays,
    validation: TrainingArrays,
    pairwise: bool,
    generations: int,
    trials: int,
    seed: int,
) -> SearchResult:
    """Evolve λ matrices from constant ones, evaluating all on the same initial weights."""
    check_parameter("members", ncl.members, ncl.members >= 2, "at least 2 for λ to have an effect")
    off_diagonal = ~np.eye(ncl.members, dtype=bool)

    def to_matrices(points: np.ndarray) -> np.ndarray:
        lams = np.zeros((len(points), *off_diagonal.shape))
        lams[:, off_diagonal] = points
        return lams

    def compute_mean_arv(points: np.ndarray) -> np.ndarray:
        rng = make_rng(seed, "search weights")
        networks = ncl.train(training, validation, [*to_matrices(points)], trials, rng)
        return ncl.score(networks, validation).reshape(-1, trials).mean(axis=1)

    start = np.outer(INITIAL_LAMS, np.ones(off_diagonal.sum() if pairwise else 1))
    result = Evolution(generations).run_ifep(compute_mean_arv, start, make_rng(seed, "search"))
    return replace(result, x=to_matrices(result.x[None])[0], path=to_matrices(result.path))
