"""Compare our time and error with each peer's. Requires Linux and the `benchmarks` extra."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import accuracy, fitting, pools, predicting, scaling, searching, trainer
from benchmarks.harness import run_cases
from neural_ensembles.stats.intervals import compute_mean_interval

CASES_BY_PART = {
    "trainer": trainer.CASES,
    "trainer-shapes": trainer.SHAPE_CASES,
    "pools": pools.CASES,
    "search": searching.CASES,
    "predict": predicting.CASES,
    "million": fitting.MILLION_CASES,
    "capacity": fitting.CAPACITY_CASES,
}


def main() -> None:
    all_parts = [*CASES_BY_PART, *accuracy.make_comparisons("reporting"), "cores"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=all_parts, help="all by default")
    parser.add_argument("--workers", type=int, default=1, help="concurrent cases, one core each")
    parser.add_argument("--tables", choices=("reporting", "tuning"), default="reporting")
    parser.add_argument("--mirror", type=Path, help="directory of the original data, for `cores`")
    parser.add_argument("--results", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)

    for part in options.parts or all_parts:
        if part == "cores":
            records = scaling.time_default_runs(options.results, options.mirror)
        elif part in CASES_BY_PART:
            records = run_cases(CASES_BY_PART[part], options.workers)
        else:
            records = accuracy.make_comparisons(options.tables)[part].run_tables(options.workers)
        results = add_ratios(pd.DataFrame(records))
        results.to_csv(options.results / f"{part}.csv", index=False)
        for table in (results, summarize_ratios(results)):
            text = table.to_string(index=False, float_format="{:.4g}".format)
            print(text, end="\n\n", flush=True)


def add_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """Add `speedup`, the peer's time over ours, and `error_ratio`, our error over the peer's."""
    reference = results.groupby(["group", "case"])[["seconds", "error"]].transform("first")
    speedup, error_ratio = results.seconds / reference.seconds, reference.error / results.error
    return results.assign(speedup=speedup, error_ratio=error_ratio)


def summarize_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """Return each peer's geometric means, by group and overall, with a 95% interval over cases."""
    peers = results[results.duplicated(["group", "case"])]
    if peers.group.nunique() > 1:
        peers = pd.concat([peers, peers.assign(group="all")])
    groups = peers.groupby(["group", "implementation"], sort=False)
    return groups.apply(_summarize_cases).reset_index()


def _summarize_cases(cases: pd.DataFrame) -> pd.Series:
    log_ratios = np.log(cases.error_ratio)
    half_width = compute_mean_interval(log_ratios).half_width if len(cases) > 1 else np.nan
    return pd.Series(
        {
            "speedup": np.exp(np.log(cases.speedup).mean()),
            "error_ratio": np.exp(log_ratios.mean()),
            "low": np.exp(log_ratios.mean() - half_width),
            "high": np.exp(log_ratios.mean() + half_width),
            "max": cases.error_ratio.max(),
            "case_count": len(cases),
        }
    )


if __name__ == "__main__":
    main()
