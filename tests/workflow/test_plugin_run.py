import pandas as pd


def test_plugin_trains_alone_and_reruns_when_edited(pipeline, reference):
    settings, trials = reference.settings, reference.SELECTION
    pipeline(trials, **settings)
    settings["methods"] = {"mine": "mine:select"}
    for indices in ([0], [0, 1, 2]):
        (pipeline.directory / "mine.py").write_text(
            f"def select(predictions, labels): return {indices}"
        )
        output = pipeline(trials, **settings)
        assert "rule selection_own:" in output
        assert "rule compare_csen_selection:" not in output
        sizes = pd.read_csv(pipeline.directory / trials).query("method == 'mine'")["size"]
        assert list(sizes) == [len(indices)] * 2
    built_in_trials = (reference.directory / trials).read_bytes()
    assert (pipeline.directory / trials).read_bytes().startswith(built_in_trials)
