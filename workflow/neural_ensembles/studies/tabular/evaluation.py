"""Evaluate the selected method on the test rows, measure its columns, and refit it on all rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeRegressor

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.studies.tabular.cross_validation import (
    Comparison,
    Trainer,
    describe_ensemble,
    parallel_map,
)
from neural_ensembles.studies.tabular.dataset import (
    Fold,
    Study,
    TableMetadata,
    Targets,
    get_test_fold,
    list_comparison_folds,
    make_entity_folds,
)
from neural_ensembles.studies.tabular.objective import (
    ModelCard,
    Objective,
    compute_row_losses,
    predict_outputs,
    to_score,
)
from neural_ensembles.studies.tabular.scores import (
    NEW_ENTITIES_PREFIX,
    Assessment,
    Scores,
    compute_calibration_curve,
    compute_deciles,
    compute_ranking_curve,
    score_decisions,
    score_errors,
    score_groups,
    score_improvement,
)
from neural_ensembles.utils.seeds import derive_seed, make_rng

DEFAULT_COVERAGES = (0.9, 0.8, 0.5)  # the first that the calibration rows support applies
MAX_CURVE_CLASSES = 5  # without a positive class
MAX_SAMPLE_ROWS = 2000  # for the univariate R² and the permutation importance
MAX_PERMUTED_COLUMNS = 100  # those with the highest univariate R²
PERMUTATION_COUNT = 5
MAX_EFFECT_COLUMNS = 6
ROWS_PER_INTERVAL = 200  # of a grid
MIN_DUPLICATE_CORRELATION = 0.95
MAX_HISTORY_POINTS = 400
GRID_SIZE = 20  # for a column of numbers or dates
MAX_GRID_LEVELS = 8


@dataclass(frozen=True, eq=False)
class SelectedMethod:
    """The best candidate of a comparison. `roles` is the result of `plan_splits`."""

    study: Study
    roles: pd.DataFrame
    comparison: Comparison
    trainer: Trainer

    @property
    def name(self) -> str:
        return self.comparison.select_method(self.trainer.methods)

    def fit(self, method: str, rows: Study, *seed_keys: str | int) -> BaseEstimator:
        """Fit this method or a baseline, with the loss that was best for it."""
        seed = derive_seed(self.trainer.seed, *seed_keys)
        return self.trainer.fit(method, rows, self.comparison.get_best_loss(method), seed)

    def choose_threshold(self, model: BaseEstimator, training: Study) -> float | None:
        """Choose the decision threshold from out-of-fold probabilities."""
        objective = self.trainer.objective
        if not objective.decision:
            return None
        out_of_fold = self.comparison.probabilities.groupby("method").get_group(self.name)
        probabilities = out_of_fold["probability"].to_numpy()
        last_fold = list_comparison_folds(self.roles)[-1]
        if len(last_fold.training) + len(last_fold.scored) < len(training):
            # Models fitted on a sample are less confident than `model`, which has too many rows to
            # memorise any. So use its in-sample probabilities.
            features = self.study.features.iloc[out_of_fold["index"]]
            probabilities = predict_outputs(model, features, objective)[:, objective.positive_index]
        return objective.decision.choose_threshold(probabilities)

    def score_outputs(self, outputs: dict[str, np.ndarray], targets: Targets) -> dict[str, Scores]:
        """Score each method's outputs, and this method's improvement over each of the others."""
        reference = targets, self.trainer.objective
        scores = {method: score_errors(values, *reference) for method, values in outputs.items()}
        for method in outputs.keys() - {self.name}:
            scores[method] |= score_improvement(outputs[self.name], outputs[method], *reference)
        return scores

    def score_new_entities(self, entity: str | None) -> dict[str, Scores]:
        """Cross-validate as with `group=entity`: no model reads the column, if there is another."""
        folds = make_entity_folds(self.study, get_test_fold(self.roles), self.trainer.seed)
        if not folds:
            return {}
        constrained = self.study.special.monotonic_cst
        names = [name for name in self.study.features if name != entity or name in constrained]
        keys = self.study.keys
        if "time" not in keys:  # the inner splits keep entities whole too
            keys = keys.assign(group=keys["entity"])
        study = replace(self.study, features=self.study.features[names or [entity]], keys=keys)

        def predict_fold(method: str, fold: Fold) -> np.ndarray:
            model = self.fit(method, study[fold.training], "entities", fold.index)
            return predict_outputs(model, study[fold.scored].features, self.trainer.objective)

        outputs = {
            method: np.concatenate([predict_fold(method, fold) for fold in folds])
            for method in (self.name, "constant")
        }
        scored = study[np.concatenate([fold.scored for fold in folds])]
        targets = replace(scored.targets, clusters=scored.keys["entity"].to_numpy())
        return self.score_outputs(outputs, targets)

    def measure_columns(
        self, model: BaseEstimator, training: Study, test: Study
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each column's importance, and the effects of the most important."""
        objective = self.trainer.objective
        rng = make_rng(self.trainer.seed, "columns")
        folds = [fold for fold in list_comparison_folds(self.roles) if fold.repeat == 0]
        r2 = compute_univariate_r2(self.study, folds, rng)
        names = list(r2.fillna(1).nlargest(MAX_PERMUTED_COLUMNS).index)
        permuted = compute_permutation_importance(model, test, objective, names, rng)
        table = r2.rename_axis("column").reset_index(name="univariate_r2")
        table = table.merge(permuted, how="left")

        rng = make_rng(self.trainer.seed, "effects")
        sample = training.features.iloc[rng.permutation(len(training))[:MAX_SAMPLE_ROWS]]
        duplicates = find_near_duplicates(sample[names])
        table["duplicates"] = [", ".join(map(repr, duplicates.get(name, []))) for name in r2.index]
        # This drops free text, which has no grid of values, by its missing R².
        important = table[table["min_importance"] > 0].dropna()
        # A grid of times would alias the seasons, which the history shows.
        important = important[important["column"] != self.study.special.time]
        plotted: list[str] = []
        for name in important.sort_values("importance", ascending=False)["column"]:
            if set(plotted).isdisjoint(duplicates[name]):  # it cannot vary apart from those
                plotted.append(name)
        curves = [
            compute_local_effects(model, training.features, objective, name, rng)
            for name in plotted[:MAX_EFFECT_COLUMNS]
        ]
        return table, _concatenate_tables(curves)


def finalize_study(
    selected: SelectedMethod, metadata: TableMetadata, coverage: float | None = None
) -> tuple[BaseEstimator, Assessment]:
    """Return the model refitted on all rows, and its method's assessment on the test rows."""
    method, objective = selected.name, selected.trainer.objective
    baselines = selected.trainer.list_baselines(selected.study)
    fold = get_test_fold(selected.roles)
    training, test = selected.study[fold.training], selected.study[fold.scored]

    model = selected.fit(method, training, "assess")
    # Intervals come first, so that an unsupported coverage fails before any further training.
    coverage = None if objective.classes else coverage or _choose_coverage(model, test)
    bounds = model.predict_interval(test.features, coverage) if coverage else None
    threshold = selected.choose_threshold(model, training)
    if objective.decision:
        objective.decision.apply_threshold(model, threshold)
    predicted = model.predict(test.features)

    def predict_baseline(name: str) -> np.ndarray:
        return predict_outputs(selected.fit(name, training, "assess"), test.features, objective)

    outputs = {method: predict_outputs(model, test.features, objective)}
    outputs |= zip(baselines, parallel_map(predict_baseline, baselines), strict=True)
    scores = selected.score_outputs(outputs, test.targets)
    scores[method] |= score_decisions(predicted, bounds, test.targets, objective)
    for name, by_metric in selected.score_new_entities(metadata.entity).items():
        scores[name] |= {NEW_ENTITIES_PREFIX + metric: score for metric, score in by_metric.items()}
    importance, effects = selected.measure_columns(model, training, test)
    ranking, calibration = _compute_class_curves(outputs[method], test, objective)
    if objective.predicts_mean and not objective.classes:
        calibration = compute_deciles(predicted, test.targets)

    test_rows = test.keys.filter(["row", "time", "weight"])
    test_rows = test_rows.assign(actual=test.y, prediction=predicted)
    if bounds is not None:
        test_rows[["low", "high"]] = bounds
    if objective.classes:
        test_rows["majority_class"] = objective.classes[outputs["constant"][0].argmax()]

    final_model = selected.fit(method, selected.study, "refit")
    if objective.decision:
        objective.decision.apply_threshold(final_model, threshold)
    test_scores = {metric: list(astuple(score)) for metric, score in scores[method].items()}
    sensitivity = importance.set_index("column")["sensitivity"].dropna().to_dict()
    card = ModelCard(
        metadata.target, method, objective, coverage, test_scores, sensitivity, metadata.weight
    )
    card.attach_to(final_model)
    return final_model, Assessment(
        metadata=metadata,
        objective=objective,
        method=method,
        loss=selected.comparison.get_best_loss(method),
        threshold=threshold,
        coverage=coverage,
        ensemble=describe_ensemble(final_model),
        baselines=baselines,
        trials=selected.comparison.best_trials,
        lambda_trials=selected.comparison.lambda_trials,
        scores=pd.DataFrame(
            {"method": name, "metric": metric} | asdict(score)
            for name, by_metric in scores.items()
            for metric, score in by_metric.items()
        ),
        test_rows=test_rows,
        ranking=ranking,
        calibration=calibration,
        importance=importance,
        effects=effects,
        group_scores=score_groups(outputs[method], predicted, bounds, test, objective),
        history=_summarize_history(selected.study, test_rows),
    )


def _choose_coverage(model: BaseEstimator, test: Study) -> float | None:
    for coverage in DEFAULT_COVERAGES:
        with suppress(ValueError):
            model.predict_interval(test.features[:1], coverage)
            return coverage
    return None


def _summarize_history(study: Study, test_rows: pd.DataFrame) -> pd.DataFrame:
    """Average over series, and over consecutive times if there are many."""
    if not study.special.time:
        return pd.DataFrame()
    rows = study.keys[["time"]].assign(actual=study.y, prediction=test_rows["prediction"])
    steps = rows["time"].rank(method="dense")
    steps_per_point = np.ceil(steps.max() / MAX_HISTORY_POINTS)
    return rows.groupby((steps - steps[test_rows.index].min()) // steps_per_point).mean()


def _compute_class_curves(
    outputs: np.ndarray, test: Study, objective: Objective
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one-vs-rest ranking and calibration curves, of the positive or the largest classes."""
    labels = [objective.decision.positive] if objective.decision else []
    if objective.classes and not labels:
        labels = test.keys["target"].value_counts().index[:MAX_CURVE_CLASSES].tolist()
    rankings, calibrations = [], []
    for label in labels:
        positive = np.asarray(test.y == label)
        if positive.any() and not positive.all():
            probabilities = outputs[:, objective.classes.index(label)]
            ranking = compute_ranking_curve(probabilities, positive)
            calibration = compute_calibration_curve(probabilities, positive, test.targets.clusters)
            rankings.append(ranking.assign(label=str(label)))
            calibrations.append(calibration.assign(label=str(label)))
    return _concatenate_tables(rankings), _concatenate_tables(calibrations)


def _concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def compute_univariate_r2(
    study: Study, folds: Sequence[Fold], rng: np.random.Generator
) -> pd.Series:
    """Return each column's cross-validated R² as the only feature; NaN for free text.

    It is the better of a linear model, which extrapolates, and a tree fitted to the target's ranks.
    """
    target = study.keys["target"]
    values = pd.get_dummies(target) if study.is_classification else target.to_frame()
    ranks = values if study.is_classification else values.rank()
    samples = [
        [rng.permutation(indices)[:MAX_SAMPLE_ROWS] for indices in (fold.training, fold.scored)]
        for fold in folds
    ]
    rows = np.unique(np.concatenate([np.concatenate(sample) for sample in samples]))
    folds = [Fold(rows.searchsorted(train), rows.searchsorted(scored)) for train, scored in samples]
    r2 = pd.Series(np.nan, study.features.columns.drop(study.special.exposure or []))
    for name in r2.index:
        column = study.features[[name]].iloc[rows]
        X = Preprocessor.fit(column).transform(column)
        if X.shape[1]:  # free text has no encoding here
            linear_r2 = _compute_r2(_predict_linear, X, values.to_numpy(float)[rows], folds)
            tree_r2 = _compute_r2(_predict_tree, X, ranks.to_numpy(float)[rows], folds)
            r2[name] = max(linear_r2, tree_r2, 0)
    return r2


def _compute_r2(
    fit_predict: Callable[..., np.ndarray], X: np.ndarray, Y: np.ndarray, folds: Sequence[Fold]
) -> float:
    residual_sum = total_sum = 0.0
    for fold in folds:
        predicted = fit_predict(X[fold.training], Y[fold.training], X[fold.scored])
        residual_sum += np.square(predicted - Y[fold.scored]).sum()
        total_sum += np.square(Y[fold.training].mean(axis=0) - Y[fold.scored]).sum()
    return 1 - residual_sum / total_sum if total_sum else 0.0


def _predict_linear(X: np.ndarray, Y: np.ndarray, X_new: np.ndarray) -> np.ndarray:
    X_mean, Y_mean = X.mean(axis=0, dtype=float), Y.mean(axis=0)
    return (X_new - X_mean) @ np.linalg.lstsq(X - X_mean, Y - Y_mean, rcond=1e-6)[0] + Y_mean


def _predict_tree(X: np.ndarray, Y: np.ndarray, X_new: np.ndarray) -> np.ndarray:
    tree = DecisionTreeRegressor(min_samples_leaf=max(len(X) // 200, 2), random_state=0)
    return tree.fit(X, Y).predict(X_new).reshape(len(X_new), -1)


def compute_permutation_importance(
    model: BaseEstimator,
    test: Study,
    objective: Objective,
    names: Sequence[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the mean, minimum and maximum increase in the score when each column is permuted.

    `sensitivity` needs no target. It is the root mean squared change in the outputs, relative to
    that between two random rows. scikit-learn's `permutation_importance` does not give it.
    """
    test = test[rng.permutation(len(test))[:MAX_SAMPLE_ROWS]]
    tiled = test[np.tile(np.arange(len(test)), PERMUTATION_COUNT)]
    order = np.concatenate([rng.permutation(len(test)) for _ in range(PERMUTATION_COUNT)])
    metric = objective.metrics[0]

    def compute_score(outputs: np.ndarray) -> float:
        losses = compute_row_losses(outputs, test.targets, objective)[metric]
        return to_score(metric, losses.mean())

    reference = predict_outputs(model, tiled.features, objective)
    total_variation = np.square(reference - reference[order]).sum() or 1
    rows = []
    for name in names:
        permuted = tiled.features.copy(deep=False)
        permuted[name] = test.features[name].array[order]
        outputs = predict_outputs(model, permuted, objective)
        scores = [compute_score(part) for part in np.split(outputs, PERMUTATION_COUNT)]
        increases = np.array(scores) - compute_score(reference[: len(test)])
        sensitivity = np.sqrt(np.square(outputs - reference).sum() / total_variation)
        rows.append((name, increases.mean(), increases.min(), increases.max(), sensitivity))
    columns = ["column", "importance", "min_importance", "max_importance", "sensitivity"]
    return pd.DataFrame(rows, columns=columns)


def find_near_duplicates(features: pd.DataFrame) -> dict[str, list[str]]:
    """Return the other columns that nearly determine each column, or that it nearly determines.

    Two ordered columns are compared by Spearman's ρ, and a category with an ordered column by the
    adjusted correlation ratio of its ranks. Two categories are not compared.
    """
    ranks = features.select_dtypes(["number", "datetime", "datetimetz"]).rank()
    r2 = ranks.corr(min_periods=len(features) // 2) ** 2
    r2 = r2.reindex(index=features.columns, columns=features.columns)
    for name in features.select_dtypes("category"):
        groups = ranks.groupby(features[name], observed=True)
        residuals = np.square(ranks - groups.transform("mean"))
        degrees = (residuals.count() - groups.ngroups).where(lambda count: count > len(ranks) / 2)
        r2.loc[name, ranks.columns] = 1 - residuals.sum() / degrees / ranks.var()
    is_similar = np.fmax(r2, r2.T) >= MIN_DUPLICATE_CORRELATION**2
    return {name: [n for n in r2.index[mask] if n != name] for name, mask in is_similar.items()}


def compute_local_effects(
    model: BaseEstimator,
    features: pd.DataFrame,
    objective: Objective,
    name: str,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the accumulated local `effect` of the column `name` (Apley and Zhu 2020).

    A row only moves between adjacent grid values, so that it stays realistic. Levels are ordered by
    mean output, which puts similar ones together. The grid is in the column `number`, `date` or
    `level`. Each class `label` has its own rows.
    """
    column = features[name]
    values = _choose_grid(column.dropna())
    if len(values) < 2:  # only whether it is missing matters
        return pd.DataFrame()

    def predict_rows(mask: pd.Series, indices: list[int]) -> np.ndarray:
        """Return `[value, output]`: mean outputs of the `mask` rows at the given grid values."""
        rows = rng.permutation(np.flatnonzero(mask))[:ROWS_PER_INTERVAL]
        tiled = features.iloc[np.tile(rows, len(indices))].copy(deep=False)
        tiled[name] = values.array[indices].repeat(len(rows))
        outputs = predict_outputs(model, tiled, objective)
        return outputs.reshape(len(indices), len(rows), -1).mean(axis=1)

    is_ordered = column.dtype.kind in "iufmM"
    if not is_ordered:
        means = [predict_rows(column == value, [i])[0, 0] for i, value in enumerate(values)]
        values = values.iloc[np.argsort(means)]
    pairs = pairwise(values)
    masks = [column.between(*pair) if is_ordered else column.isin(pair) for pair in pairs]
    steps = [np.diff(predict_rows(mask, [i, i + 1]), axis=0)[0] for i, mask in enumerate(masks)]
    labels = objective.classes or [""]
    effects = np.cumsum([np.zeros(len(labels)), *steps], axis=0)
    # Centre on the mean row. One between two grid values counts half for each.
    counts = np.array([(column == value).sum() for value in values])
    between_counts = [mask.sum() for mask in masks] - counts[1:] - counts[:-1]
    effects -= np.average(effects, axis=0, weights=counts + np.convolve(between_counts, [0.5, 0.5]))
    grid = pd.DataFrame({"column": name} | _convert_grid(values))
    curves = [grid.assign(label=str(label), effect=effects[:, i]) for i, label in enumerate(labels)]
    return _concatenate_tables(curves)


def _choose_grid(column: pd.Series) -> pd.Series:
    """Return the quantiles of an ordered column, or else its most frequent levels."""
    if column.dtype.kind not in "iufmM":
        levels = column.value_counts().index[:MAX_GRID_LEVELS]
        return column[column.isin(levels)].drop_duplicates()
    quantiles = np.linspace(0.02, 0.98, GRID_SIZE)
    values = column.quantile(quantiles, interpolation="nearest").drop_duplicates()
    if len(values) > 1:
        return values
    # The column is nearly constant, so add the quantiles of its other values.
    rare_values = column[column != values.iloc[0]].quantile(quantiles, interpolation="nearest")
    return pd.concat([values, rare_values]).drop_duplicates().sort_values()


def _convert_grid(values: pd.Series) -> dict[str, np.ndarray]:
    if values.dtype.kind == "M":
        return {"date": values.dt.tz_localize(None).to_numpy()}
    if values.dtype.kind == "m":
        return {"number": values.dt.total_seconds().to_numpy()}
    if values.dtype.kind in "iuf":
        return {"number": values.to_numpy(float)}
    return {"level": values.astype(str).to_numpy()}
