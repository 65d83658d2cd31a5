import sys
from types import SimpleNamespace

import pytest
from snakemake.iocontainers import InputFiles, OutputFiles, Params

from neural_ensembles.pipeline.job import Checkpoint, RuleJob


def test_truncated_checkpoint_keeps_complete_entries_and_accepts_more(tmp_path):
    entries = {"0.1": [1 / 3, 1e-300], "-2.5": [float("inf")], "7.0": [12345.678]}
    Checkpoint(path := tmp_path / "checkpoint").update(entries)
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        Checkpoint(path)["later"] = [1.0]
        complete = [*entries.items()][: content[:length].count(b"}")]
        assert Checkpoint(path) == dict(complete) | {"later": [1.0]}


@pytest.mark.parametrize("change", [{}, {"seed": 1}, {"code": "edited"}, {"table": "other"}])
def test_checkpoint_resumes_only_with_same_settings_code_and_data(tmp_path, change):
    def make_job(table="rows", seed=0, code="digest"):
        (tmp_path / "table.csv").write_text(table)
        result = str(tmp_path / "result.csv")
        rule = SimpleNamespace(rule="search", wildcards=[], config={}, threads=1)
        rule.input, rule.output = InputFiles([str(tmp_path / "table.csv")]), OutputFiles([result])
        rule.params = Params(fromdict={"seed": seed, "code": code})
        return RuleJob(rule, {result: result}, sys.stderr)

    with pytest.raises(KeyboardInterrupt), make_job().open_checkpoint() as checkpoint:
        checkpoint["0.5"] = [0.25]
        raise KeyboardInterrupt
    with make_job(**change).open_checkpoint() as checkpoint:
        assert checkpoint == ({} if change else {"0.5": [0.25]})
    assert not [*tmp_path.glob(".*")]
