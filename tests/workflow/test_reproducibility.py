import pandas as pd


def test_results_are_independent_of_cores_batches_and_other_jobs(pipeline, reference):
    """A data set and an architecture are inserted before those of the reference run."""
    settings = reference.settings
    settings["flows"]["members"].insert(0, 2)
    settings["selection"]["datasets"].insert(0, "wine")
    settings["selection"]["repeats_per_job"] = 1
    threads = [
        f"{rule}=2"
        for rule in ("train_ncl_fixed_lambda", "evolve_lambda_ifep", "compare_csen_selection")
    ]
    targets = reference.FLOWS, reference.SELECTION
    output = pipeline(*targets, "--cores=2", "--set-threads", *threads, **settings)
    assert "threads: 2" in output
    reference.assert_same_files(pipeline, reference.SELECTION)
    lines = (pipeline.directory / reference.FLOWS).read_text().splitlines()
    shared_lines = [line for line in lines if not line.startswith("2,")]
    assert len(shared_lines) < len(lines)
    assert shared_lines == (reference.directory / reference.FLOWS).read_text().splitlines()


def test_different_seed_changes_results(pipeline, reference):
    part = "results/flows/canada/parts/3x2-fixed.csv"
    pipeline(part, seed=1, **reference.settings)
    reseeded, original = (pd.read_csv(run.directory / part) for run in (pipeline, reference))
    assert (reseeded.test_arv != original.test_arv).all()
