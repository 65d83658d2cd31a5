"""Compare the flow model with baselines on the ten flow tables: `python -m benchmarks.flows`.

Each split holds out a quarter of the pairs, or every pair of an eighth of the regions.
"""

import argparse
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from neural_ensembles import FlowRegressor, save
from neural_ensembles.datasets.catalog import DatasetUnavailableError, fetch_dataset
from neural_ensembles.flows.gravity import predict_poisson_gravity
from neural_ensembles.flows.inference import infer_schema
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.studies.flows.experiment import compute_common_part, compute_poisson_deviances

# The defaults were chosen on the tuning half alone.
HALVES = {
    "tuning": ["austria", "trade", "kansas", "us_migration", "paris"],
    "reporting": ["canada", "herault", "korea", "swiss", "leeds"],
}
HOLDOUT_UNITS = ("pairs", "regions")


def make_holdout_mask(table: pd.DataFrame, unit: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if unit == "pairs":
        return rng.permutation(len(table)) < len(table) / 4
    regions = np.unique(table["origin"])
    held_out = rng.choice(regions, max(round(len(regions) / 8), 1), replace=False)
    return (table["origin"].isin(held_out) | table["destination"].isin(held_out)).to_numpy()


def predict_radiation(table: pd.DataFrame) -> np.ndarray:
    """Apply the radiation model (Simini et al. 2012), with its notation m, n and s for the sizes.

    An origin's outflow is fitted to its measured pairs, or else is proportional to its size.
    """
    origins, flows = table["origin"], table["flow"]
    sizes = table.groupby("destination")["destination_size"].first()
    m, n = origins.map(sizes) + 1e-9, table["destination_size"] + 1e-9
    s = table.sort_values("distance").groupby("origin")["destination_size"].cumsum().sort_index()
    s -= table["destination_size"]
    probabilities = m * n / ((m + s) * (m + n + s))
    measured = probabilities.where(flows.notna())
    by_origin = flows.groupby(origins).sum() / measured.groupby(origins).sum()
    by_size = table["origin_size"] * flows.sum() / (measured * table["origin_size"]).sum()
    outflows = origins.map(by_origin).replace(0, np.nan).fillna(by_size)
    return (outflows * probabilities).to_numpy()


def predict_boosting(X_train: np.ndarray, y: np.ndarray, X: np.ndarray, seed: int) -> np.ndarray:
    """Fit Poisson boosting to the network inputs, as a clipped ratio to gravity."""
    trees = HistGradientBoostingRegressor(
        loss="poisson",
        learning_rate=0.05,
        max_iter=200,
        max_leaf_nodes=8,
        l2_regularization=1,
        random_state=seed,
    )
    gravity = np.exp(X_train[:, 0])
    trees.fit(X_train, y / gravity, sample_weight=gravity / gravity.mean())
    return np.exp(X[:, 0]) * trees.predict(X).clip(0.05, 20)


def score_split(table: pd.DataFrame, unit: str, seed: int) -> pd.DataFrame:
    held_out, flows = make_holdout_mask(table, unit, seed), table["flow"].to_numpy()
    observed = table.assign(flow=table["flow"].mask(held_out))
    model = FlowRegressor(random_state=seed)
    X_train = model.fit_transform(observed)
    ablated_model = FlowRegressor(networks=False, random_state=seed).fit(observed)
    schema = infer_schema(observed)
    pairs, y = schema.read_pairs(observed), schema.read_flows(observed)
    predictions = {
        "gravity": predict_poisson_gravity(pairs, y),
        "gravity with covariates": predict_poisson_gravity(pairs, y, schema.covariates),
        "radiation": predict_radiation(observed),
        "boosting": predict_boosting(X_train, flows[~held_out], model.transform(observed), seed),
        "ours, no networks": ablated_model.predict(observed),
        "ours": model.predict(observed),
    }
    rows = [
        {
            "model": name,
            "deviance": compute_poisson_deviances(flows[held_out], values[held_out]).mean(),
            "common_part": compute_common_part(flows[held_out], values[held_out]),
            "fitted_total": values[~held_out].sum() / flows[~held_out].sum(),
            "held_out_total": values[held_out].sum() / flows[held_out].sum(),
        }
        for name, values in predictions.items()
    ]
    low, high = model.predict_interval(observed[held_out]).T
    rows[-1]["coverage"] = np.mean((low <= flows[held_out]) & (flows[held_out] <= high))
    scores = pd.DataFrame(rows)
    return scores.assign(deviance_ratio=scores["deviance"] / scores["deviance"][0])


def print_summary(trials: pd.DataFrame) -> None:
    """Print the scores. Ratios are geometric means over splits, and then over tables."""
    trials = trials.assign(log_ratio=np.log(trials["deviance_ratio"]))
    for unit, group in trials.groupby("held_out", sort=False):
        tables = group.groupby(["model", "half", "table"], sort=False).mean(numeric_only=True)
        ratios = np.exp(tables["log_ratio"])
        models = tables.groupby("model", sort=False)
        summary = {
            "deviance ratio to gravity": np.exp(models["log_ratio"].mean()),
            **np.exp(tables["log_ratio"].groupby(["model", "half"]).mean().unstack()),
            "worst table": np.exp(models["log_ratio"].max()),
            "common part": models["common_part"].mean(),
        }
        details = tables.loc["ours", ["common_part", "fitted_total", "held_out_total", "coverage"]]
        print(f"\nHeld-out {unit}")
        for frame in (pd.DataFrame(summary), ratios.unstack("model").join(details)):
            print(frame.to_string(float_format="{:.3f}".format), end="\n\n")


def compare_with_pyfixest(table: pd.DataFrame) -> float:
    """Return the largest relative difference between `predict_poisson_gravity` and pyfixest."""
    from pyfixest import fepois

    for end in ("origin", "destination"):  # pyfixest drops a region whose flows are all 0
        table = table[table.groupby(end)["flow"].transform("sum") > 0].reset_index(drop=True)
    formula = "flow ~ np.log(distance) | origin + destination"
    expected = fepois(formula, table, iwls_tol=1e-12, iwls_maxiter=100).predict(type="response")
    schema = infer_schema(table)
    predicted = predict_poisson_gravity(schema.read_pairs(table), schema.read_flows(table))
    return float(np.abs(predicted / expected - 1).max())


def make_synthetic_pairs(region_count: int, row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    points, sizes = rng.random((region_count, 2)) * 300, rng.lognormal(0, 1, region_count)
    production, attraction = sizes * rng.lognormal(0, 0.5, (2, region_count))
    cells = rng.choice(region_count**2, row_count, replace=False)
    origin, destination = np.divmod(cells, region_count)
    distance = np.linalg.norm(points[origin] - points[destination], axis=1) + 1
    mean = 3000 * production[origin] * attraction[destination] / distance**2
    flow = rng.poisson(mean * rng.gamma(4, 1 / 4, len(mean))).astype(float)
    flow[rng.random(len(flow)) < 0.01] = np.nan
    columns = {"origin": origin, "destination": destination, "distance": distance, "flow": flow}
    columns |= {"origin_size": sizes[origin], "destination_size": sizes[destination]}
    return pd.DataFrame(columns)


def time_region_counts() -> None:
    """Print the least CPU time of three interleaved fits of 20,000 flows, and the file's size."""
    tables = {count: make_synthetic_pairs(count, 20_000) for count in (200, 4000)}
    rows = []
    with TemporaryDirectory() as directory:
        for region_count, table in [*tables.items()] * 3:
            start = time.process_time()
            model = FlowRegressor(random_state=0).fit(table)
            seconds = time.process_time() - start
            save(model, path := Path(directory, "model.npz"))
            rows.append(
                {"regions": region_count, "seconds": seconds, "MB": path.stat().st_size / 1e6}
            )
    print(pd.DataFrame(rows).groupby("regions").min().round(2))


def time_million_pairs(region_count: int) -> None:
    """Print the time and peak memory to fit and fill a million synthetic pairs."""
    table = make_synthetic_pairs(region_count, 10**6)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    FlowRegressor(random_state=0).fit(table).fill(table)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"A million pairs of {region_count:,} regions: {time.perf_counter() - wall_start:.0f} s "
        f"({time.process_time() - cpu_start:.0f} s of CPU time), {peak_gb:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.flows", description=__doc__)
    parser.add_argument("--mirror", help="directory of original data")
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--results", type=Path, default=Path("results/benchmarks"))
    parser.add_argument("--check", action="store_true", help="only check gravity with pyfixest")
    parser.add_argument("--million", type=int, metavar="REGIONS", help="only time a large table")
    parser.add_argument("--regions", action="store_true", help="only time 200 and 4,000 regions")
    options = parser.parse_args()
    if options.regions:
        time_region_counts()
        return
    if options.million:
        time_million_pairs(options.million)
        return

    settings, trials = load_defaults() | {"mirror": options.mirror, "offline": options.offline}, []
    for half, names in HALVES.items():
        for name in names:
            try:
                table, _ = fetch_dataset(name, settings)
            except DatasetUnavailableError as error:
                print(f"Missing: {name} ({error}).")
                continue
            if options.check:
                print(f"{name}: gravity is within {compare_with_pyfixest(table):.1e} of pyfixest's")
                continue
            for unit in HOLDOUT_UNITS:
                for seed in range(options.splits):
                    labels = {"table": name, "half": half, "held_out": unit, "split": seed}
                    trials.append(score_split(table, unit, seed).assign(**labels))
    if trials:
        options.results.mkdir(parents=True, exist_ok=True)
        pd.concat(trials).to_csv(options.results / "flows.csv", index=False)
        print_summary(pd.concat(trials))


if __name__ == "__main__":
    main()
