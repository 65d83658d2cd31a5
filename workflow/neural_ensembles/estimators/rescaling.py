"""Train on a rate, `(y - offset) / scale`, where exposure and series levels give the scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from neural_ensembles.encoding.series_levels import Panel, infer_series
from neural_ensembles.estimators.model import Model, RescaledModel, Rescaling
from neural_ensembles.estimators.training_data import (
    MAX_ONE_HOT_LEVELS,
    FitResult,
    TrainingData,
    make_synthetic_rows,
    preprocess_dataset,
)
from neural_ensembles.estimators.validation import Dataset, validate_numeric_target
from neural_ensembles.networks.losses import Loss
from neural_ensembles.preprocessing.calendar import (
    DAY,
    ENCODED_FEATURES,
    WEEK,
    Calendar,
    find_time_column,
)
from neural_ensembles.preprocessing.drift import clip_outliers
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Preprocessor, Table
from neural_ensembles.utils.text import check_known_names
from neural_ensembles.utils.threads import WARNING_FILTERS_LOCK

MIN_TIME_COUNT = 4  # with fewer distinct times, no level is forecast
MIN_BLOCK_COUNT = 12
BLOCK_LENGTHS = (4 * WEEK, WEEK, DAY)


@dataclass(frozen=True, eq=False)
class RateProblem:
    """A `dataset`, and its conversion to the rates on which the networks train."""

    dataset: Dataset
    preprocessor: Preprocessor
    rescaling: Rescaling  # its levels end at the last training time
    series_columns: Sequence[str]
    loss: Loss
    min_rows: int

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        exposure: str | None,
        series: Sequence[str] | None,
        loss: Loss,
        min_rows: int,
    ) -> Self | None:
        """Return None if there is no `exposure`, and no time column."""
        dataset, preprocessor, values = preprocess_dataset(
            dataset, "quartiles", MAX_ONE_HOT_LEVELS, min_rows, warn=False
        )
        kinds, times = preprocessor.kinds, dataset.splitter.times
        _check_columns("exposure", [exposure] if exposure else [], kinds, ("number", "duration"))
        _check_columns("series", series or [], kinds, ("category", "number"))
        problem = cls(dataset, preprocessor, Rescaling(exposure), (), loss, min_rows)
        if exposure:  # a row without exposure has no rate
            has_exposure = problem.rescaling.read_exposures(values) > 0
            problem = replace(problem, dataset=dataset.scale_weights(has_exposure))
            values = {name: column[has_exposure] for name, column in values.items()}
            times = problem.dataset.splitter.times

        time_column = None if times is None else find_time_column(values, kinds, times)
        if series and not time_column:
            raise ValueError(
                f"series={series!r} requires times, and a column of X that holds them."
            )
        has_history = problem.dataset.splitter.unit_count >= MIN_TIME_COUNT
        if not (dataset.allows_levels and time_column and has_history):
            return problem if exposure else None
        is_date = kinds[time_column] == "date"
        calendar = Calendar.from_times(time_column, values[time_column], is_date)
        with WARNING_FILTERS_LOCK:
            inferred = infer_series(values, kinds, time_column) if series is None else series
        problem = replace(problem, series_columns=inferred)
        levels = problem._make_panel(values, calendar).fit_history()
        return replace(problem, rescaling=Rescaling(exposure, levels))

    def convert_dataset(self, dataset: Dataset) -> Dataset:
        """Replace the target by its rate, and the time column by its calendar features."""
        values, rescaling = self.preprocessor.read_values(dataset.table), self.rescaling
        scales, offsets = rescaling.compute_coefficients(values)
        splitter, inputs, unencoded = dataset.splitter, {}, frozenset[str]()
        if levels := rescaling.series_levels:
            inputs = levels.calendar.compute_inputs(values)
            unencoded = frozenset(inputs) - set(
                map(levels.calendar.get_input_name, ENCODED_FEATURES)
            )
            splitter = replace(splitter, blocks=_assign_blocks(values, levels.calendar))
        with WARNING_FILTERS_LOCK:
            table = self._replace_columns(dataset.table, inputs)
        rates = (validate_numeric_target(dataset.y) - offsets) / np.where(scales > 0, scales, 1)
        converted = Dataset(table, rates, dataset.weights, splitter, dataset, unencoded)
        return converted.scale_weights(scales)

    def build_model(self, data: TrainingData, result: FitResult) -> RescaledModel:
        """Return the model of the original table, given the networks' fit to the rates."""
        model = result.model
        assert isinstance(model, Model)
        # A category is parsed once, so its level indices must be those that the networks know.
        categories = {c.name: c for c in model.preprocessor.columns if c.kind == "category"}
        columns = tuple(categories.get(c.name, c) for c in self.preprocessor.columns)
        preprocessor = replace(self.preprocessor, columns=columns)
        dataset = data.dataset.original
        values = preprocessor.read_values(dataset.table)
        rescaling = self.rescaling
        if history := rescaling.series_levels:
            panel = replace(self, dataset=dataset)._make_panel(values, history.calendar)
            levels = panel.fit_forecast(self._predict_seasonal(model, data, result))
            rescaling = replace(rescaling, series_levels=levels)
        return RescaledModel(
            preprocessor,
            model.ensemble,
            model.target_center,
            model.target_scale,
            model.lower_bound if validate_numeric_target(dataset.y).min() >= 0 else -np.inf,
            model.encoder,
            background=make_synthetic_rows(values, preprocessor.kinds, self.min_rows),
            rescaling=rescaling,
            rate_preprocessor=model.preprocessor,
        )

    def _replace_columns(self, X: Table, calendar_inputs: ColumnValues) -> pd.DataFrame:
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        if not (table is X and self.preprocessor.has_column_names):
            table = table.set_axis(list(self.preprocessor.kinds), axis=1)
        table = table.rename(columns=str).drop(columns=self.rescaling.replaced_columns)
        categories = [name for name, column in calendar_inputs.items() if column.dtype.kind == "i"]
        return table.assign(**calendar_inputs).astype(dict.fromkeys(categories, "category"))

    def _make_panel(self, values: ColumnValues, calendar: Calendar) -> Panel:
        exposures = self.rescaling.read_exposures(values)
        rates, weights = validate_numeric_target(self.dataset.y) / exposures, self.dataset.weights
        rates = rates if self.loss.estimates_mean else clip_outliers(rates)
        weights = weights * exposures / np.mean(exposures)
        return Panel.from_values(
            values, calendar, self.series_columns, rates, weights, self.min_rows
        )

    def _predict_seasonal(self, model: Model, data: TrainingData, result: FitResult) -> np.ndarray:
        """Predict the mean rate of each training row, out of fold where the method allows."""
        seasonal = data.invert_holdout(result)
        if np.isnan(seasonal).any():
            seasonal = model.predict(data.dataset.table)[:, 0]
        if self.loss.estimates_mean:
            return seasonal
        rates = clip_outliers(data.dataset.y)
        mean, quantile = np.average([rates, seasonal], axis=1, weights=data.dataset.weights)
        assert self.rescaling.series_levels
        if self.rescaling.series_levels.is_multiplicative:
            return seasonal * mean / quantile if quantile else np.full(len(rates), mean)
        return seasonal + mean - quantile


def _check_columns(
    parameter: str, names: Sequence[str], kinds: dict[str, str], expected: tuple[str, ...]
) -> None:
    check_known_names(names, kinds, f"{parameter} names {{!r}}, which is not a column of X.")
    for name in names:
        if kinds[name] not in expected:
            raise ValueError(
                f"{parameter}={name!r} requires a {' or '.join(expected)} column, "
                f"but the kind of that column is {kinds[name]!r}."
            )


def _assign_blocks(values: ColumnValues, calendar: Calendar) -> np.ndarray:
    """Return a block of consecutive times for each row. Neighboring rows have similar errors."""
    times = calendar.read_times(values)
    lengths = BLOCK_LENGTHS if calendar.features else ()
    length = next((n for n in lengths if MIN_BLOCK_COUNT * n <= np.ptp(times)), calendar.step)
    return (calendar.end - times + calendar.step / 2) // length
