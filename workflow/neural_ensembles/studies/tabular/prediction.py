"""Predict a file of new rows with a saved model, and score them if the file has the target."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from neural_ensembles.explanation import explain
from neural_ensembles.preprocessing.drift import DriftFinding, DriftReport, UnlikeTrainingWarning
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.stats.intervals import Interval
from neural_ensembles.studies.tabular.dataset import Targets
from neural_ensembles.studies.tabular.formatting import (
    METRIC_LABELS,
    capitalize_first,
    choose_number_format,
    format_estimate,
    truncate_label,
)
from neural_ensembles.studies.tabular.loading import collect_warnings
from neural_ensembles.studies.tabular.objective import ClassLabel, Decision, ModelCard, match_class
from neural_ensembles.studies.tabular.scores import score_decisions, score_errors
from neural_ensembles.tables.parsing import ColumnParser, parse_column
from neural_ensembles.tables.reader import ReadOption, prefix_errors, read_new_rows
from neural_ensembles.tables.values import (
    Dialect,
    append_columns,
    find_column,
    is_missing,
    to_label,
)
from neural_ensembles.utils.text import format_count

NULLABLE_SCORE_COLUMNS = ["low", "high", "study_estimate", "study_low", "study_high"]
SCORE_COLUMNS = ["metric", "rows", "estimate", *NULLABLE_SCORE_COLUMNS]
MAX_DRIFT_MESSAGES = 5
# The model evaluations that `explain` may use for a file, and their range for each row.
EVALUATION_BUDGET = 2_000_000
ROW_EVALUATION_RANGE = (256, 2048)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A file's `cells` as written, the `features` parsed from them, and the model's outputs.

    A study's regressor has `[row, 2]` `bounds`, and a classifier has `probabilities`. `actual` has
    the `target`, `weight` and `exposure` of the rows that can be scored, by row index.
    `target_error` says why they could not be parsed.
    """

    card: ModelCard | None
    cells: pd.DataFrame
    features: pd.DataFrame
    drift: DriftReport
    predicted: np.ndarray
    bounds: np.ndarray | None
    probabilities: pd.DataFrame | None
    actual: pd.DataFrame
    target_error: str
    reading_warnings: list[str]

    @property
    def decision(self) -> Decision | None:
        return self.card.objective.decision if self.card else None


def read_prediction_rows(
    path: str | Path, preprocessor: Preprocessor, **read_options: ReadOption
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a file's cells as written, and its features, which `preprocessor` has accepted."""
    if not preprocessor.has_column_names:
        raise ValueError(
            "The model was fitted on an array, so its columns have no names to find in a file. "
            "Fit it on a DataFrame, or predict from Python."
        )
    cells, features = read_new_rows(path, preprocessor.kinds, preprocessor.dialect, **read_options)
    with prefix_errors(path):
        preprocessor.transform(features)
    return cells, features


def predict_file(
    model: BaseEstimator, path: str | Path, *, unlike_rows: str = "stop", **read_options: ReadOption
) -> Predictions:
    """Predict each row. With unlike_rows="stop", total drift in an influential column raises."""
    card = ModelCard.from_model(model)
    preprocessor = model.model_.preprocessor
    messages: list[str] = []
    with collect_warnings(messages):
        cells, features = read_prediction_rows(path, preprocessor, **read_options)
    drift = preprocessor.check(features)
    severe = [str(finding) for finding in drift.doubts if _is_severe(finding, card)]
    if unlike_rows == "stop" and severe:
        raise ValueError(
            f"{Path(path).name}: {' '.join(severe)} The model relies on "
            f"{'it' if len(severe) == 1 else 'them'}. Correct the file, or set unlike_rows=mark to "
            "predict anyway."
        )

    bounds = probabilities = None
    with warnings.catch_warnings(action="ignore", category=UnlikeTrainingWarning):
        predicted = model.predict(features)
        if hasattr(model, "classes_"):
            probabilities = pd.DataFrame(model.predict_proba(features), columns=model.classes_)
        elif card and card.coverage:
            bounds = model.predict_interval(features, card.coverage)

    actual, error = pd.DataFrame(), ""
    try:
        if card:
            exposure = getattr(model, "exposure", None)
            actual = _read_targets(cells, card, exposure, Dialect.from_frame(features))
    except ValueError as exception:  # the predictions are valid without the targets
        error = str(exception)
    return Predictions(
        card, cells, features, drift, predicted, bounds, probabilities, actual, error, messages
    )


def _is_severe(finding: DriftFinding, card: ModelCard | None) -> bool:
    """One missing value or unseen level is not severe, even in a file of one row."""
    is_single = finding.rows.sum() == 1 and finding.cause in ("empty", "unseen")
    is_influential = not card or card.is_influential(finding.column)
    return finding.wholly and finding.is_significant and is_influential and not is_single


def _read_targets(
    cells: pd.DataFrame, card: ModelCard, exposure: str | None, dialect: Dialect
) -> pd.DataFrame:
    """Return `Predictions.actual`, which is empty if the file has no target column."""
    try:
        column = cells[find_column(cells, card.target)]
    except ValueError:
        return pd.DataFrame()
    if classes := card.objective.classes:
        table = pd.DataFrame({"target": _parse_classes(column, classes, dialect)})
    else:
        table = pd.DataFrame({"target": _parse_numbers(column, dialect).to_numpy()})
    for key, name in ("weight", card.weight), ("exposure", exposure):
        values = _parse_numbers(cells[find_column(cells, name)], dialect).to_numpy() if name else 1
        table[key] = values
    return table.dropna().query("weight > 0 and exposure > 0")


def _parse_numbers(column: pd.Series, dialect: Dialect) -> pd.Series:
    name = str(column.name)
    if column.dtype.kind not in "iufm":
        kind = "duration" if ColumnParser(name, column).kind == "duration" else "number"
        column = parse_column(kind, name, column, dialect)
    numbers = column.dt.total_seconds() if column.dtype.kind == "m" else column.astype(float)
    if np.isinf(numbers).any():
        raise ValueError(f"Column {name!r} contains infinity.")
    return numbers


def _parse_classes(column: pd.Series, classes: Sequence[ClassLabel], dialect: Dialect) -> pd.Series:
    texts = [to_label(cell) for cell in column]
    labels = {text: match_class(text, classes) for text in dict.fromkeys(texts)}
    for text, label in labels.items():
        if label is None and not (is_missing(text) or text in dialect.missing_values):
            raise ValueError(f"Column {column.name!r} contains the unknown class {text!r}.")
    return pd.Series([labels[text] for text in texts], dtype=object)


def build_prediction_table(
    result: Predictions, reasons: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return the file's columns, `prediction`, its bounds or probabilities, then the others."""
    outputs = {"prediction": result.predicted}
    if result.probabilities is not None:
        for label, column in result.probabilities.items():
            outputs[f"probability_{to_label(label)}"] = column.to_numpy()
    if result.bounds is not None:
        outputs["prediction_low"], outputs["prediction_high"] = result.bounds.T

    annotations = {}
    if result.decision and result.probabilities is not None:
        probability = result.probabilities[result.decision.positive]
        annotations["rank"] = probability.rank(method="first", ascending=False).to_numpy(int)
    if result.drift.doubts:
        annotations["doubt"] = _describe_row_drift(result.drift)
    if reasons is not None:
        annotations |= {str(name): column.to_numpy() for name, column in reasons.items()}
    return append_columns(append_columns(result.cells.reset_index(drop=True), outputs), annotations)


def _describe_row_drift(drift: DriftReport) -> np.ndarray:
    notes = np.full(drift.row_count, "", object)
    for finding in drift.doubts:
        notes[finding.rows & (notes != "")] += "; "
        notes[finding.rows] += f"{finding.column}: {finding.cause}"
    return notes


def list_reasons(model: BaseEstimator, result: Predictions, reason_count: int) -> pd.DataFrame:
    """Return each row's largest Shapley contributions as text, such as "area = 120: +35,000".

    In classification, only those that support the row's prediction are reasons.
    """
    positive = result.decision.positive if result.decision else None
    evaluations = int(np.clip(EVALUATION_BUDGET // len(result.features), *ROW_EVALUATION_RANGE))
    with warnings.catch_warnings(action="ignore", category=UnlikeTrainingWarning):
        explanation = explain(model, result.features, label=positive, evaluations=evaluations)
    names = result.features.columns
    contributions = explanation[names].to_numpy()
    cells = result.cells[[find_column(result.cells, name) for name in names]].to_numpy(object)
    is_regression = result.probabilities is None
    support = np.abs(contributions) if is_regression else contributions
    if result.decision:
        support = np.where((result.predicted == positive)[:, None], support, -support)
    largest = np.argsort(-support, axis=1, kind="stable")[:, :reason_count]
    spec = choose_number_format(float(contributions.std())) if is_regression else ".1%"

    def format_reason(row: int, column: int) -> str:
        if support[row, column] <= 0:
            return ""
        value = truncate_label(to_label(cells[row, column]), 40) or "(empty)"
        return f"{names[column]} = {value}: {contributions[row, column]:+{spec}}"

    texts = [[format_reason(row, i) for i in indices] for row, indices in enumerate(largest)]
    return pd.DataFrame(texts, columns=[f"reason_{i + 1}" for i in range(largest.shape[1])])


def score_predictions(result: Predictions) -> pd.DataFrame:
    """Return each metric beside the study's test score. The rows count as independent."""
    if not (card := result.card) or result.actual.empty:
        return pd.DataFrame(columns=SCORE_COLUMNS)
    rows = result.actual.index.to_numpy()
    actual, weights, exposures = (column.to_numpy() for _, column in result.actual.items())
    targets = Targets(actual, rows, weights, exposures)
    outputs = result.predicted if result.probabilities is None else result.probabilities.to_numpy()
    bounds = None if result.bounds is None else result.bounds[rows]
    with np.errstate(all="ignore"):  # a target outside the domain of the deviance has none
        scores = score_errors(outputs[rows], targets, card.objective)
    scores |= score_decisions(result.predicted[rows], bounds, targets, card.objective)
    table = [
        (metric, len(rows), *astuple(score), *card.test_scores.get(metric, [np.nan] * 3))
        for metric, score in scores.items()
        if math.isfinite(score.estimate)
    ]
    return pd.DataFrame(table, columns=SCORE_COLUMNS)


def describe_predictions(
    file_name: str, result: Predictions, scores: pd.DataFrame
) -> Iterator[str]:
    """Yield the paragraphs of `predictions.txt`."""
    headline = f"Predicted {format_count(len(result.predicted), 'row')} of {file_name}."
    if result.decision:
        flagged = format_count((result.predicted == result.decision.positive).sum(), "row")
        headline += f" Called {str(result.decision.positive)!r}: {flagged}."
    yield headline
    yield from result.reading_warnings
    if findings := sorted(result.drift.doubts, key=lambda finding: -finding.share):
        details = " ".join(map(str, findings[:MAX_DRIFT_MESSAGES]))
        rows = format_count(result.drift.rows.sum(), "row")
        yield (
            f"Doubtful, as unlike the training rows: {rows}, marked in the column “doubt”. "
            f"{details}"
        )
    if error := result.target_error:
        yield f"The predictions were not scored, since the target cannot be read. {error}"
    if result.card and len(scores):
        yield f"Scored on the {format_count(len(result.actual), 'row')} with a target:"
        if scores["metric"].eq("decision_error_rate").any():
            scores = scores[scores["metric"] != "error_rate"]  # that of the most probable class
        for metric, _, *values in scores.itertuples(index=False):
            yield _describe_score(result.card, metric, Interval(*values[:3]), Interval(*values[3:]))


def _describe_score(card: ModelCard, metric: str, score: Interval, study_score: Interval) -> str:
    line = f"  {capitalize_first(METRIC_LABELS[metric])} {format_estimate(metric, score)}"
    if math.isnan(study_score.estimate):
        return f"{line}."
    line += f"; in the study {format_estimate(metric, study_score).replace('95% interval ', '')}"
    ideals = {"coverage": card.coverage, "below": card.objective.quantile, "acted_on": None}
    ideal = ideals.get(metric, 1 if metric in ("auc", "recall", "precision") else 0)
    is_distinct = score.high < study_score.low or score.low > study_score.high
    if not is_distinct or ideal is None:
        return f"{line}."
    is_worse = abs(score.estimate - ideal) > abs(study_score.estimate - ideal)
    return f"{line}: clearly worse." if is_worse else f"{line}."
