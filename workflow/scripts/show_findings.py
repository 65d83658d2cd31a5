"""Print the summaries at the end of a run, and the location of each named group of results."""

from os.path import commonpath
from pathlib import Path

from neural_ensembles.pipeline.job import run_job

MAX_LISTED_FILE_COUNT = 3

with run_job() as job:
    groups = {name: paths for name, paths in vars(job.input).items() if paths}
    lines = [path.read_text(encoding="utf-8") for path in groups.pop("summaries", [])]
    lines.append(f"Results are in {Path(job.config['results']).absolute()}")
    for name, paths in groups.items():
        label = name[0].upper() + name[1:].replace("_", " ")
        locations = paths if len(paths) <= MAX_LISTED_FILE_COUNT else [commonpath(paths)]
        lines += [f"  {label}: {location}" for location in locations]
    for model in groups.get("model", []):
        for path in map(model.with_name, ("predictions.csv", "model.onnx")):
            is_unrequested = path.exists() and path not in job.input
            if is_unrequested and path.stat().st_mtime < model.stat().st_mtime:
                lines.append(f"{path} is older than the model, and was not asked for in this run.")
    job.exit_messages += [*lines, job.config["notice"] or ""]
