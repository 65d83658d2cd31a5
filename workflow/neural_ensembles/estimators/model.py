"""The fitted model of an estimator: its preprocessor, encoder, ensemble and intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neural_ensembles.encoding.encoder import Encoder
from neural_ensembles.encoding.series_levels import SeriesLevels
from neural_ensembles.ensembles.conformal import ConformalIntervals, Intervals
from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.preprocessing.calendar import CATEGORICAL_FEATURES
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Preprocessor
from neural_ensembles.utils.threads import map_threads

CHUNK_SIZE = 2**15  # rows × outputs that are predicted at a time, counting at least two outputs


@dataclass(frozen=True, eq=False)
class Model:
    """An ensemble that predicts `(y - target_center) / target_scale`, with its preprocessing."""

    preprocessor: Preprocessor
    ensemble: Ensemble
    target_center: float = 0.0
    target_scale: float = 1.0
    lower_bound: float = -np.inf  # of every prediction and interval
    encoder: Encoder | None = None  # if None, the networks take the preprocessor's output
    intervals: Intervals | None = None
    background: np.ndarray | None = None  # [column, row]: synthetic rows for `explain`
    mean_prediction: np.ndarray | None = None  # [output], over the training rows

    @property
    def output_count(self) -> int:
        return self.ensemble.networks.architecture.widths[-1]

    def predict(self, X: ArrayLike, warn: bool = False) -> np.ndarray:
        """Return `[row, output]`: values or class probabilities. With `warn`, check for drift."""
        return self._map_inputs(self._predict_inputs, X, warn, self.output_count)

    def predict_values(self, values: ColumnValues) -> np.ndarray:
        """Predict from the result of `Preprocessor.read_values`."""
        return self._predict_inputs(self._encode_values(values))

    def predict_interval(self, X: ArrayLike, coverage: float, warn: bool = False) -> np.ndarray:
        """Return the lower and upper bounds, `[row, 2]`."""

        def predict_bounds(inputs: np.ndarray) -> np.ndarray:
            assert self.intervals
            predictions = self._predict_inputs(inputs)[:, 0]
            return self.intervals.predict_bounds(inputs, predictions, coverage)

        return np.maximum(self._map_inputs(predict_bounds, X, warn, 2), self.lower_bound)

    def _encode_values(self, values: ColumnValues) -> np.ndarray:
        scaled = self.preprocessor.transform_values(values)
        return self.encoder(scaled, values) if self.encoder else scaled

    def _predict_inputs(self, inputs: np.ndarray) -> np.ndarray:
        predictions = self.ensemble.predict(inputs) * self.target_scale + self.target_center
        return np.maximum(predictions, self.lower_bound)

    def _map_inputs(self, function: Callable, X: ArrayLike, warn: bool, width: int) -> np.ndarray:
        """Apply `function` to the networks' inputs for each chunk of X. Return `[row, width]`."""
        encoder = self.encoder
        values = self.preprocessor.read_values(X) if encoder and encoder.needs_values else {}
        scaled = self.preprocessor.transform(X, values=values, warn=warn)

        def process_chunk(rows: slice, chunk: ColumnValues) -> np.ndarray:
            return function(encoder(scaled[rows], chunk) if encoder else scaled[rows])

        return map_chunks(process_chunk, values, (len(scaled), width))


@dataclass(frozen=True, eq=False)
class Rescaling:
    """The relation `y = offset + scale × rate`, from a row's exposure and its series' level."""

    exposure: str | None = None
    series_levels: SeriesLevels | None = None

    @property
    def replaced_columns(self) -> list[str]:
        """The columns that the networks do not take."""
        time_column = self.series_levels.calendar.column if self.series_levels else None
        return [name for name in (self.exposure, time_column) if name is not None]

    def read_exposures(self, values: ColumnValues) -> np.ndarray:
        if self.exposure is None:
            return np.ones(len(next(iter(values.values()))))
        exposures = values[self.exposure]
        if invalid_count := np.count_nonzero(~(exposures >= 0)):
            raise ValueError(
                f"exposure={self.exposure!r} is missing or negative in {invalid_count} row(s)."
            )
        return exposures

    def compute_coefficients(self, values: ColumnValues) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's scale and offset."""
        exposures = self.read_exposures(values)
        if not self.series_levels:
            return exposures, np.zeros(len(exposures))
        levels = self.series_levels.compute_levels(values) * exposures
        if self.series_levels.is_multiplicative:
            return levels, np.zeros(len(exposures))
        return exposures, levels

    def compute_error_scales(self, values: ColumnValues) -> np.ndarray:
        """Return the factor of each row's interval width that its horizon and level give."""
        if not self.series_levels:
            return np.ones(len(next(iter(values.values()))))
        return self.series_levels.compute_error_scales(values)


@dataclass(frozen=True, eq=False, kw_only=True)
class RescaledModel(Model):
    """A model whose networks predict a rate. `preprocessor` reads the user's table."""

    rescaling: Rescaling
    rate_preprocessor: Preprocessor  # of the networks' columns, which include calendar features

    @cached_property
    def rate_model(self) -> Model:
        scaling = self.target_center, self.target_scale, self.lower_bound
        return Model(self.rate_preprocessor, self.ensemble, *scaling, self.encoder)

    @cached_property
    def calendar_indices(self) -> dict[str, np.ndarray]:
        """For each categorical calendar input, the level index of each of its values."""
        if not self.rescaling.series_levels:
            return {}
        get_name = self.rescaling.series_levels.calendar.get_input_name
        counts = {get_name(feature): count for feature, count in CATEGORICAL_FEATURES.items()}
        columns = (column for column in self.rate_preprocessor.columns if column.name in counts)
        return {
            column.name: column.read_values(np.arange(counts[column.name])) for column in columns
        }

    def predict(self, X: ArrayLike, warn: bool = False) -> np.ndarray:
        return self._map_values(self.predict_values, X, warn, 1)

    def predict_values(self, values: ColumnValues) -> np.ndarray:
        return self._encode_and_predict(values)[1][:, None]

    def predict_interval(self, X: ArrayLike, coverage: float, warn: bool = False) -> np.ndarray:
        def predict_bounds(values: ColumnValues) -> np.ndarray:
            assert isinstance(self.intervals, ConformalIntervals)
            scales = self.rescaling.compute_error_scales(values)[:, None]
            return self.intervals.predict_bounds(
                *self._encode_and_predict(values), coverage, scales
            )

        return np.maximum(self._map_values(predict_bounds, X, warn, 2), self.lower_bound)

    def _encode_and_predict(self, values: ColumnValues) -> tuple[np.ndarray, np.ndarray]:
        """Return the networks' inputs, and each row's prediction."""
        scales, offsets = self.rescaling.compute_coefficients(values)
        if self.rescaling.series_levels:
            values = values | self.rescaling.series_levels.calendar.compute_inputs(values)
            values |= {name: table[values[name]] for name, table in self.calendar_indices.items()}
        inputs = self.rate_model._encode_values(values)
        return inputs, self._predict_inputs(inputs)[:, 0] * scales + offsets

    def _map_values(self, function: Callable, X: ArrayLike, warn: bool, width: int) -> np.ndarray:
        values = self.preprocessor.read_values(X)
        row_count = len(self.preprocessor.transform(X, values=values, warn=warn))
        return map_chunks(lambda _, chunk: function(chunk), values, (row_count, width))


def map_chunks(
    function: Callable[[slice, ColumnValues], np.ndarray],
    values: ColumnValues,
    shape: tuple[int, int],
    dtype: DTypeLike = float,
) -> np.ndarray:
    """Fill `[row, output]` with `function(rows, values of those rows)`, in parallel chunks."""
    result = np.empty(shape, dtype, order="F")

    def process_chunk(rows: slice) -> None:
        result[rows] = function(rows, {name: column[rows] for name, column in values.items()})

    map_threads(process_chunk, split_rows(*shape))
    return result


def split_rows(row_count: int, output_count: int) -> list[slice]:
    step = CHUNK_SIZE // max(output_count, 2)
    return [slice(start, start + step) for start in range(0, row_count, step)]
