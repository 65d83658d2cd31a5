"""The first paper's experiments (Yao, Fischer and Brown): NCL with fixed λ and λ evolved by IFEP.

Errors are ARVs (average relative variance). scikit-learn is slow to import and only the baselines
need it, so they import it when called.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from neural_ensembles.ensembles.ncl import Evolution
from neural_ensembles.ensembles.online_ncl import (
    Decomposition,
    OnlineNCL,
    TrainingArrays,
    compute_arv,
    decompose_error,
)
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.utils.portable_math import exp, log
from neural_ensembles.utils.seeds import derive_seed, make_rng

PARTS = ("train", "validation", "test")
SPLIT_FRACTIONS = (0.5, 0.25, 0.25)
FLOW_INPUTS = ["origin_size", "destination_size", "distance"]
BOOSTING_LENGTH = 10  # tree count × learning rate
TRIAL_KEYS = ["split", "source", "members", "hidden", "lam", "rate", "trial"]
# These are null for a baseline.
NETWORK_COLUMNS = ["members", "hidden", "lam", "rate", "test_member_arv", "test_member_variance"]


@dataclass(frozen=True, eq=False)
class ScaledSplit:
    """A table in three parts. `X` and `y` hold all rows, min-max scaled on the training rows."""

    rows: dict[str, np.ndarray]  # each part's row indices, in presentation order
    X: np.ndarray
    target: np.ndarray  # `y` before scaling

    def __post_init__(self) -> None:
        for part, rows in self.rows.items():
            if len(np.unique(self.target[rows])) < 2:
                raise ValueError(f"The {len(rows)} {part} rows all have one value: add more rows.")

    @property
    def y(self) -> np.ndarray:
        return self.scale_target(self.target)

    @property
    def training_data(self) -> tuple[TrainingArrays, TrainingArrays]:
        return self.get_part("train"), self.get_part("validation")

    def get_part(self, name: str) -> TrainingArrays:
        return TrainingArrays(self.X[self.rows[name]], self.y[self.rows[name]])

    def scale_target(self, values: np.ndarray) -> np.ndarray:
        training = self.target[self.rows["train"]]
        return (values - training.min()) / np.ptp(training)

    def score(self, predicted: np.ndarray) -> pd.DataFrame:
        """Return each part's ARV for `[model, row]` predictions of `y`, with a row per model."""
        predicted = np.atleast_2d(predicted).astype(float)
        arvs = {
            part: compute_arv(self.y[rows], predicted[:, rows]) for part, rows in self.rows.items()
        }
        return pd.DataFrame(arvs).add_suffix("_arv")


@dataclass(frozen=True, eq=False)
class FlowSplit(ScaledSplit):
    """A flow table's split. `target` is the flow or, with `logs`, its logarithm."""

    table: pd.DataFrame
    logs: bool

    @classmethod
    def from_table(cls, table: pd.DataFrame, rows: dict[str, np.ndarray], logs: bool) -> FlowSplit:
        values = table[[*FLOW_INPUTS, "flow"]].to_numpy(float)
        training = rows["train"]
        if logs:
            # Zeros are replaced by half the smallest positive training value.
            smallest = np.min(values[training], axis=0, where=values[training] > 0, initial=np.inf)
            values = log(np.where(values > 0, values, np.nan_to_num(smallest, posinf=2) / 2))
        X = Preprocessor.fit(values[training, :-1], "unit").transform(values[:, :-1])
        return cls(rows, X, values[:, -1], table, logs)

    @property
    def flows(self) -> np.ndarray:
        return self.table["flow"].to_numpy()

    def scale_flows(self, flows: np.ndarray) -> np.ndarray:
        """Convert positive flows to the scale of `y`."""
        return self.scale_target(log(flows) if self.logs else flows)

    def unscale_flows(self, predicted: np.ndarray) -> np.ndarray:
        """Convert `[model, row]` predictions of `y` to flows.

        The exponential of a mean logarithm is biased low, so it is scaled to the validation total.
        """
        training, validation = self.target[self.rows["train"]], self.rows["validation"]
        values = predicted * np.ptp(training) + training.min()
        if not self.logs:
            return values
        flows = exp(values)
        total = self.flows[validation].sum()
        return flows * total / flows[:, validation].sum(axis=1, keepdims=True)

    def score(self, predicted: np.ndarray) -> pd.DataFrame:
        """Add `test_arv_flow`, the test ARV in the flow's original units."""
        test = self.rows["test"]
        flows = self.unscale_flows(np.atleast_2d(predicted).astype(float))
        test_arv = compute_arv(self.flows[test], flows[:, test])
        return super().score(predicted).assign(test_arv_flow=test_arv)


def partition_rows(
    splitter: Splitter, rng: np.random.Generator, fractions: Sequence[float] = SPLIT_FRACTIONS
) -> dict[str, np.ndarray]:
    """Return the shuffled row indices of each of `PARTS`."""
    parts = splitter.partition_rows(list(fractions), rng)
    return {name: rng.permutation(np.flatnonzero(parts == i)) for i, name in enumerate(PARTS)}


def split_flows(
    table: pd.DataFrame, seed: int, split: int, logs: bool = True, paired: bool = False
) -> FlowSplit:
    """Return the split with index `split`. If `paired`, a pair and its reverse share a part."""
    splitter = Splitter(len(table), groups=group_reverse_pairs(table) if paired else None)
    rows = partition_rows(splitter, make_rng(seed, "split", split))
    return FlowSplit.from_table(table, rows, logs)


def group_reverse_pairs(table: pd.DataFrame) -> np.ndarray:
    """Return a group index for each row, which a pair shares with its reverse."""
    codes, regions = pd.factorize(table[["origin", "destination"]].to_numpy().ravel())
    lower, higher = np.sort(codes.reshape(-1, 2), axis=1).T
    return lower * len(regions) + higher


@dataclass(frozen=True)
class Treatment:
    """A λ to train `trial_count` times. `source` labels its rows; `rate` overrides the default."""

    source: str
    lam: float
    trial_count: int
    rate: float | None = None


def make_treatments(source: str, lams: Iterable[float], trial_count: int) -> list[Treatment]:
    return [Treatment(source, lam, trial_count) for lam in lams]


def run_treatments(
    split: ScaledSplit, ncl: OnlineNCL, treatments: Sequence[Treatment], seed: int
) -> pd.DataFrame:
    """Return the ARVs of each treatment and trial. Treatments share their initial weights.

    Treatments with equal λ and learning rate share their trials, which are trained once.
    """
    keys = [(float(treatment.lam), treatment.rate or ncl.rate) for treatment in treatments]
    trial_counts = dict.fromkeys(keys, 0)
    for key, treatment in zip(keys, treatments, strict=True):
        trial_counts[key] = max(trial_counts[key], treatment.trial_count)
    lams, rates = zip(*trial_counts, strict=True)
    counts = list(trial_counts.values())
    networks = ncl.train(*split.training_data, lams, counts, make_rng(seed, "weights"), rates=rates)

    outputs = ncl.predict_members(networks, split.X)
    offsets = dict(zip(trial_counts, np.cumsum([0, *counts[:-1]]), strict=True))
    test = split.rows["test"]
    labels, all_indices, decompositions = [], [], []
    for key, treatment in zip(keys, treatments, strict=True):
        indices = offsets[key] + np.arange(treatment.trial_count)
        all_indices += indices.tolist()
        labels += [(treatment.source, *key, trial) for trial in range(treatment.trial_count)]
        decompositions.append(_decompose_member_error(split.y[test], outputs[indices][..., test]))
    scores = split.score(outputs.mean(axis=1)).iloc[all_indices].reset_index(drop=True)
    scores[["test_member_arv", "test_member_variance"]] = np.concatenate(decompositions)
    label_table = pd.DataFrame(labels, columns=["source", "lam", "rate", "trial"])
    return pd.DataFrame({"members": ncl.members, "hidden": ncl.hidden, **label_table, **scores})


def _decompose_member_error(y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return `[trial, 2]`: the members' mean ARV, and their variance on the same scale.

    `outputs` is `[trial, member, row]`. The variance is around the mean of all trials' members. It
    includes the variance of that mean, so that error minus variance estimates the squared bias.
    """
    outputs = outputs.astype(float)
    centroid = outputs.mean(axis=(0, 1))
    member_variance = np.square(outputs - centroid).mean(axis=(1, 2))
    ensemble_deviation = np.square(outputs.mean(axis=1) - centroid).mean(axis=1)
    variance = member_variance + ensemble_deviation / max(len(outputs) - 1, 1)
    return np.column_stack([compute_arv(y, outputs).mean(axis=1), variance / y.var()])


@dataclass(frozen=True)
class FlowEvolution(Evolution):
    """The settings under `flows.evolution`. `fitness` names the part that scores a λ."""

    lowest: float | None = None
    population: int = 4
    fitness: str = "train"
    fresh_weights: bool = False


def evolve_lambda(
    split: ScaledSplit,
    ncl: OnlineNCL,
    evolution: FlowEvolution,
    trial_count: int,
    seed: int,
    checkpoint: MutableMapping[str, list[float]] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pd.DataFrame:
    """Run IFEP. Return each generation's best λ, its fitness (-ARV) and its error decomposition.

    Every λ is scored on the same initial weights or, with `fresh_weights`, on its own;
    `run_treatments` uses none of them. `checkpoint` caches scores, to resume an interrupted search.
    """
    ncl = replace(ncl, fresh_weights=evolution.fresh_weights)
    scores = {} if checkpoint is None else checkpoint
    X, y = split.get_part(evolution.fitness)

    def compute_errors(points: np.ndarray) -> list[float]:
        lams = points[:, 0].tolist()
        if new_lams := [lam for lam in dict.fromkeys(lams) if repr(lam) not in scores]:
            rng = make_rng(seed, "search weights")
            networks = ncl.train(*split.training_data, new_lams, trial_count, rng)
            shape = len(new_lams), trial_count, ncl.members, -1
            all_outputs = ncl.predict_members(networks, X).reshape(shape)
            for lam, outputs in zip(new_lams, all_outputs, strict=True):
                error = float(compute_arv(y, outputs.mean(axis=1)).mean())
                scores[repr(lam)] = [error, *astuple(decompose_error(y, outputs))]
        return [scores[repr(lam)][0] for lam in lams]

    population = make_rng(seed, "first population").uniform(-1, 1, (evolution.population, 1))
    rng = make_rng(seed, "search", ncl.members, ncl.hidden)
    result = evolution.run_ifep(compute_errors, population, rng, progress)
    lams = result.path[:, 0].tolist()
    names = [field.name for field in fields(Decomposition)]
    terms = pd.DataFrame([scores[repr(lam)][1:] for lam in lams], columns=names)
    trace = {"generation": range(len(lams)), "lam": lams, "fitness": -result.history, **terms}
    return pd.DataFrame({"members": ncl.members, "hidden": ncl.hidden, **trace})


@dataclass(frozen=True)
class FittedProtocol:
    """The changes that reproduce the paper's tables: the settings under `flows.fitted.reading`."""

    lam_scale: float
    order: str
    stopping: str
    fresh_weights: bool
    generations: int
    grid: Sequence[float]

    def run_experiment(
        self,
        split: FlowSplit,
        ncl: OnlineNCL,
        evolution: FlowEvolution,
        lams: Sequence[float],
        trial_count: int,
        seed: int,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Evolve λ without bounds, as the paper did. Return the trials and the search's trace.

        The evolved and fixed λ share initial weights and row orders, which the search never used.
        """
        ncl = replace(ncl, lam_scale=self.lam_scale, order=self.order, stopping=self.stopping)
        evolution = replace(
            evolution, generations=self.generations, fresh_weights=self.fresh_weights, highest=None
        )
        trace = evolve_lambda(split, ncl, evolution, trial_count, seed)
        treatments = make_treatments("fixed", lams, trial_count)
        treatments += make_treatments("grid", self.grid, trial_count)
        treatments.append(Treatment("evolved", trace["lam"].iloc[-1], trial_count))
        return run_treatments(split, ncl, treatments, seed), trace


@dataclass(frozen=True)
class TrainingPlan:
    """The settings that the flow tables and the suite share."""

    training: OnlineNCL  # its `members` and `hidden` are placeholders
    evolution: FlowEvolution
    tuning_rates: Sequence[float]
    lams: Sequence[float]
    grid: Sequence[float]
    trials: int
    evolve_trials: int

    @classmethod
    def from_settings(cls, training: dict, evolution: dict, **settings: Any) -> Self:
        return cls(OnlineNCL(1, 1, **training), FlowEvolution(**evolution), **settings)

    def run_with_evolution(
        self, split: ScaledSplit, ncl: OnlineNCL, treatments: Sequence[Treatment], seed: int
    ) -> pd.DataFrame:
        """Run `treatments`, an evolved λ, and a single network with as many weights as `ncl`."""
        trace = evolve_lambda(split, ncl, self.evolution, self.evolve_trials, seed)
        evolved = Treatment("evolved", trace["lam"].iloc[-1], self.trials)
        ensembles = self._tune_rate(split, ncl, [*treatments, evolved], seed)
        network = match_weight_count(ncl, split.X.shape[1])
        singles = self._tune_rate(split, network, [Treatment("single", 0, self.trials)], seed)
        return pd.concat([ensembles, singles.assign(members=ncl.members, hidden=ncl.hidden)])

    def _tune_rate(
        self, split: ScaledSplit, ncl: OnlineNCL, treatments: Sequence[Treatment], seed: int
    ) -> pd.DataFrame:
        """Run `treatments`, and the last again as `*_tuned`, at the best validated rate."""
        source = f"{treatments[-1].source}_tuned"
        candidates = [
            replace(treatments[-1], source=source, rate=rate) for rate in self.tuning_rates
        ]
        trials = run_treatments(split, ncl, [*treatments, *candidates], seed)
        is_candidate = trials["source"] == source
        best_rate = trials[is_candidate].groupby("rate")["validation_arv"].mean().idxmin()
        return trials[~is_candidate | (trials["rate"] == best_rate)]


def match_weight_count(ncl: OnlineNCL, input_count: int) -> OnlineNCL:
    """Return the single network whose weight count is nearest to that of the ensemble."""
    weights_per_unit = input_count + 2
    unit_count = np.broadcast_to(ncl.hidden, ncl.members).sum()
    weight_count = weights_per_unit * unit_count + ncl.members
    return replace(ncl, members=1, hidden=round((weight_count - 1) / weights_per_unit))


@dataclass(frozen=True)
class RepeatPlan(TrainingPlan):
    """The settings under `flows` and `claims.flows`, for each split of a flow table."""

    members: Sequence[int]
    hidden: Sequence[int]
    logs: bool
    lam_scale: float | str
    grid_trials: int
    evolve: Sequence[str] | None  # None for every architecture
    baselines: Sequence[str]


def run_flow_splits(
    table: pd.DataFrame,
    plan: RepeatPlan,
    published: Mapping[tuple[int, int], float],
    splits: Iterable[int],
    seed: int,
) -> pd.DataFrame:
    """Return every model's ARVs on each split. `published` maps (members, hidden) to λ."""
    tables = []
    for index in splits:
        split = split_flows(table, seed, index, plan.logs)
        results = _run_models(split, plan, published, derive_seed(seed, "models", index))
        tables += [trials.assign(split=index) for trials in results]
    trials = pd.concat(tables, ignore_index=True).astype({"members": "Int64", "hidden": "Int64"})
    return trials[[*TRIAL_KEYS, *trials.columns.drop(TRIAL_KEYS)]]


def _run_models(
    split: FlowSplit, plan: RepeatPlan, published: Mapping[tuple[int, int], float], seed: int
) -> Iterator[pd.DataFrame]:
    for members, hidden in product(plan.members, plan.hidden):
        # The exact derivative of the paper's equation 3 multiplies λ by 2(1 - 1/M).
        scale = 2 * (1 - 1 / members) if plan.lam_scale == "exact" else float(plan.lam_scale)
        ncl = replace(plan.training, members=members, hidden=hidden, lam_scale=scale)
        treatments = make_treatments("fixed", plan.lams, plan.trials)
        treatments += make_treatments("grid", plan.grid, plan.grid_trials)
        if (members, hidden) in published:
            treatments.append(Treatment("published", published[members, hidden], plan.trials))
        if plan.evolve is None or f"{members}x{hidden}" in plan.evolve:
            yield plan.run_with_evolution(split, ncl, treatments, seed)
        else:
            yield run_treatments(split, ncl, treatments, seed)
    baselines: dict[str, Callable[[FlowSplit, int], np.ndarray]] = {
        "gravity": predict_gravity,
        "poisson": predict_poisson,
        "boosting": partial(predict_boosting, rates=plan.tuning_rates),
    }
    for name in plan.baselines:
        # float32, as for the networks, drops the last bits, in which scikit-learn varies by CPU.
        predicted = baselines[name](split, seed).astype(np.float32)
        yield split.score(predicted).assign(source=name, trial=0)


def predict_gravity(split: FlowSplit, seed: int) -> np.ndarray:
    """Predict every row's `y` with the log-linear gravity model, fitted by least squares."""
    from sklearn.linear_model import LinearRegression

    logged = FlowSplit.from_table(split.table, split.rows, logs=True)
    X, y = logged.get_part("train")
    predicted = LinearRegression().fit(X.astype(float), y).predict(logged.X.astype(float))
    return predicted if split.logs else split.scale_flows(logged.unscale_flows(predicted[None])[0])


def predict_poisson(split: FlowSplit, seed: int) -> np.ndarray:
    """Predict every row's `y` with the gravity model, fitted to the flows as a Poisson GLM."""
    from sklearn.linear_model import PoissonRegressor

    X = FlowSplit.from_table(split.table, split.rows, logs=True).X.astype(float)
    training = split.rows["train"]
    flows = split.flows[training].astype(float)
    model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    model.fit(X[training], flows / flows.mean())
    return split.scale_flows(model.predict(X) * flows.mean())


def predict_boosting(split: FlowSplit, seed: int, rates: Sequence[float]) -> np.ndarray:
    """Predict every row's `y` by gradient boosting, with the learning rate tuned among `rates`."""
    grid = [{"n_estimators": math.ceil(BOOSTING_LENGTH / r), "learning_rate": r} for r in rates]
    return tune_boosting(split.X, split.y, split.rows, grid, seed)


def tune_boosting(
    X: np.ndarray, y: np.ndarray, rows: dict[str, np.ndarray], grid: Iterable[Mapping], seed: int
) -> np.ndarray:
    """Predict every row with the `grid` entry and tree count that have the best validation ARV."""
    from sklearn.ensemble import GradientBoostingRegressor

    training, validation = rows["train"], rows["validation"]
    stages: list[np.ndarray] = []
    for parameters in grid:
        model = GradientBoostingRegressor(subsample=0.5, random_state=seed, **parameters)
        stages += model.fit(X[training], y[training]).staged_predict(X)
    return stages[compute_arv(y[validation], np.array(stages)[:, validation]).argmin()]
