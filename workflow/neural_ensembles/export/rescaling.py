"""The calendar, the series' levels and the exposure of a `RescaledModel`, as an ONNX graph."""

import numpy as np

from neural_ensembles.encoding.series_levels import SeriesLevels
from neural_ensembles.estimators.model import RescaledModel, Rescaling
from neural_ensembles.export.graph import Tensor
from neural_ensembles.export.inputs import find_cells
from neural_ensembles.preprocessing.calendar import (
    DAY,
    FOURIER_FEATURES,
    YEAR,
    Calendar,
    get_month_starts,
)


def compute_calendar_inputs(model: RescaledModel, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Trace `Calendar.compute_inputs`, with level indices for the categorical inputs."""
    if not model.rescaling.series_levels:
        return {}
    calendar = model.rescaling.series_levels.calendar
    times = _read_times(calendar, values)
    features = {"age": ((times - calendar.end) / -calendar.window - 1).apply_op("Max", 0)}
    if calendar.features:
        days, month_starts = (times / DAY).apply_op("Floor"), get_month_starts()
        month_indices = (days + 0.5).search_sorted(month_starts[1:])
        features["hour"] = (times - days * DAY) / 3600
        features["weekday"] = days.astype(np.int64).apply_op("Mod", 7)
        features["month"] = month_indices.apply_op("Mod", 12)
        features["day"] = days - month_indices.index_into(month_starts)
        features["day of year"] = features["month"].astype(np.float64) * 31 + features["day"]
        for name, (frequency, phase) in FOURIER_FEATURES.items():
            cycles = times * (frequency / YEAR) + phase
            features[name] = (cycles * (2 * np.pi)).apply_op("Sin")
    inputs = {calendar.get_input_name(name): features[name] for name in ("age", *calendar.features)}
    tables = model.calendar_indices.items()
    return inputs | {name: inputs[name].index_into(table) for name, table in tables}


def rescale_rates(rescaling: Rescaling, rates: Tensor, values: dict[str, Tensor]) -> Tensor:
    """Convert `rates`, `[row, 1]`, to predictions. A missing exposure gives NaN."""
    if series_levels := rescaling.series_levels:
        levels = _compute_levels(series_levels, values).unsqueeze(1)
        rates = rates * levels if series_levels.is_multiplicative else rates + levels
    return rates if rescaling.exposure is None else rates * values[rescaling.exposure].unsqueeze(1)


def _read_times(calendar: Calendar, values: dict[str, Tensor]) -> Tensor:
    times = values[calendar.column]
    return times.replace_where(times.is_nan(), calendar.end)


def _compute_levels(series_levels: SeriesLevels, values: dict[str, Tensor]) -> Tensor:
    times, knots = _read_times(series_levels.calendar, values), series_levels.knots
    left = times.search_sorted(np.append(knots[1:-1], np.inf))
    fractions = ((times - left.index_into(knots)) / left.index_into(np.diff(knots))).clip(0, 1)
    cells = left + find_cells(series_levels, values) * len(knots) if series_levels.axes else left
    before, after = (index.index_into(series_levels.levels.ravel()) for index in (cells, cells + 1))
    return before + (after - before) * fractions
