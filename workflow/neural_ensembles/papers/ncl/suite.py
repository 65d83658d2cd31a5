"""The first paper's methods on the suite's regression and flow tables. Errors are ARVs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from neural_ensembles.datasets.suite import group_duplicate_rows
from neural_ensembles.methods.plugins import load_plugin
from neural_ensembles.methods.registry import Method
from neural_ensembles.papers.ncl.experiment import (
    PARTS,
    SPLIT_FRACTIONS,
    FlowSplit,
    ScaledSplit,
    TrainingPlan,
    group_reverse_pairs,
    make_treatments,
    partition_rows,
    run_treatments,
)
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.preprocessing.type_inference import infer_schema
from neural_ensembles.utils.seeds import derive_seed, make_rng

ERROR_COLUMNS = {f"{part}_arv": f"{part}_error" for part in PARTS}
METHOD_KEYS = ["method", "lam", "rate"]
PLUGIN_COLUMNS = [*METHOD_KEYS, *ERROR_COLUMNS.values(), "training_rows", "inputs", "epochs"]
MIN_VALIDATION_COUNT = 2  # so that early stopping has a choice, however wide the table is


@dataclass(frozen=True)
class NCLSuitePlan(TrainingPlan):
    """The settings under `suite.ncl` and `flows`, for each split of a table."""

    members: int
    hidden: int
    capacity_hidden: Sequence[int]
    capacity_lams: Sequence[float]
    most_training_rows: int | None
    most_updates: int | None

    def compute_split_fractions(self, row_count: int) -> list[float]:
        """Return the paper's fractions. Rows above `most_training_rows` become test rows."""
        training = SPLIT_FRACTIONS[0]
        if self.most_training_rows:
            training = min(training, self.most_training_rows / row_count)
        validation = training * SPLIT_FRACTIONS[1] / SPLIT_FRACTIONS[0]
        return [training, validation, 1 - training - validation]

    def compute_epoch_count(self, row_count: int, input_count: int) -> int:
        """Limit a hidden unit's weight updates to `most_updates`, in whole validation periods."""
        epoch_count, period = self.training.epochs, self.training.validate_every
        if not self.most_updates:
            return epoch_count
        weights_per_unit = input_count + 2
        period_count = self.most_updates // (row_count * weights_per_unit * period)
        return min(epoch_count, max(period_count, MIN_VALIDATION_COUNT) * period)


class NCLSuiteScores(NamedTuple):
    """Mean errors on one split: of each method, and of fixed λ for each member size."""

    methods: pd.DataFrame
    capacity: pd.DataFrame


def split_table(table: pd.DataFrame, plan: NCLSuitePlan, rng: np.random.Generator) -> ScaledSplit:
    """Split a table with a `target`, or a flow table. Duplicates and reverse pairs share a part.

    The paper models the logarithm of a flow, so zero flows are dropped.
    """
    is_flow_table = "target" not in table
    if is_flow_table:
        table = table[table["flow"] > 0]
    groups = group_reverse_pairs(table) if is_flow_table else group_duplicate_rows(table)
    fractions = plan.compute_split_fractions(len(table))
    rows = partition_rows(Splitter(len(table), groups=groups), rng, fractions)
    if is_flow_table:
        return FlowSplit.from_table(table, rows, logs=True)
    features = infer_schema(table.drop(columns="target")).table
    X = Preprocessor.fit(features.iloc[rows["train"]], "unit").transform(features)
    return ScaledSplit(rows, X, table["target"].to_numpy(float))


def compare_on_table(
    table: pd.DataFrame, plan: NCLSuitePlan, repeat: int, seed: int
) -> NCLSuiteScores:
    """Score fixed λ, an evolved λ and a single large network on one split of `table`."""
    split = split_table(table, plan, make_rng(seed, "split", repeat))
    seed = derive_seed(seed, "models", repeat)
    row_count, input_count = split.get_part("train").X.shape
    epoch_count = plan.compute_epoch_count(row_count, input_count)
    ncl = replace(plan.training, members=plan.members, hidden=plan.hidden, epochs=epoch_count)

    lams = sorted({*plan.lams, *plan.grid, *plan.capacity_lams})
    treatments = make_treatments("fixed", lams, plan.trials)
    means = _average_trials(plan.run_with_evolution(split, ncl, treatments, seed))
    is_fixed = means["method"].str.startswith("lam_")
    fixed = means[is_fixed & means["lam"].isin([*plan.lams, *plan.grid])]
    fitness = f"{plan.evolution.fitness}_error"
    selected = {
        "best_fixed": fixed[fixed["lam"].isin(plan.lams)].nsmallest(1, fitness),
        "best_negative": fixed[fixed["lam"] < 0].nsmallest(1, fitness),
        "best_nonnegative": fixed[fixed["lam"] >= 0].nsmallest(1, fitness),
        "validated": fixed.nsmallest(1, "validation_error"),
    }
    best = [errors.assign(method=name) for name, errors in selected.items()]

    capacity = []
    treatments = make_treatments("fixed", sorted(plan.capacity_lams), plan.trials)
    for hidden in plan.capacity_hidden:
        errors = means[is_fixed & means["lam"].isin(plan.capacity_lams)]
        if hidden != plan.hidden:
            resized = replace(ncl, hidden=hidden)
            errors = _average_trials(run_treatments(split, resized, treatments, seed))
        capacity.append(errors.assign(hidden=hidden))

    sizes = {"training_rows": row_count, "inputs": input_count, "epochs": epoch_count}
    return NCLSuiteScores(
        pd.concat([fixed, *best, means[~is_fixed]], ignore_index=True).assign(**sizes),
        pd.concat(capacity, ignore_index=True).assign(**sizes),
    )


def _average_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each method. A fixed λ is named like `lam_0.5`, others by their source."""
    lam_names = trials["lam"].map("lam_{:g}".format)
    methods = trials["source"].mask(trials["source"] == "fixed", lam_names)
    errors = trials.rename(columns=ERROR_COLUMNS).assign(method=methods)
    groups = errors.groupby(METHOD_KEYS, as_index=False, sort=False)
    return groups[list(ERROR_COLUMNS.values())].mean()


def score_plugin_regressor(
    method: Method, table: pd.DataFrame, plan: NCLSuitePlan, repeat: int, seed: int
) -> pd.DataFrame:
    """Fit a user's regressor to the training rows of `compare_on_table`, and return its row."""
    from neural_ensembles.estimators.external import clone_with_seed  # imports scikit-learn

    split = split_table(table, plan, make_rng(seed, "split", repeat))
    X, y = split.get_part("train")
    model = clone_with_seed(load_plugin(method), derive_seed(seed, method.name, repeat))
    model.fit(X, y)
    scores = split.score(np.ravel(model.predict(split.X))).rename(columns=ERROR_COLUMNS)
    scores = scores.assign(method=method.name, training_rows=len(X), inputs=X.shape[1])
    return scores.reindex(columns=PLUGIN_COLUMNS)
