"""The opening table, the evidence and the sensitivity summary follow the verdicts."""

import re

import pandas as pd
import pytest

from neural_ensembles.papers.results import RunResults
from neural_ensembles.papers.summary.page import build_report, build_sections
from neural_ensembles.papers.summary.verdicts import (
    build_claim_table,
    collect_verdicts,
    summarize_paper,
)
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.report.page import iterate_items


def make_verdict(claim, verdict, **changes):
    row = {"paper": "second" if claim.startswith("csen") else "first", "claim": claim}
    row |= {"scope": "table", "dataset": "all", "rows": "test", "verdict": verdict}
    row |= {"estimate": -0.01, "low": -0.02, "high": 0.02, "margin": 0.005, "published": 0.04}
    row |= {"count": 20, "wins": 8, "losses": 12, "headline": True, "relative": False}
    row |= {"claimed": True}
    row |= {"statement": f"{claim}.", "measure": "A gap", "reason": "No data.", "caveat": None}
    return row | changes


def make_results(*verdicts, **tables):
    return RunResults(load_defaults(), {"claims": pd.DataFrame(verdicts), **tables})


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ("supported", "beats"),
        ("equivalent", "ties with"),
        ("contradicted", "loses to"),
        ("inconclusive", "is not shown to beat"),
        ("not tested", "was not tested against"),
    ],
)
def test_first_headline_depends_on_central_claim_only(verdict, expected):
    others = [make_verdict(name, "supported") for name in ("lambda_matters", "no_clear_winner")]
    verdicts = collect_verdicts(make_results(make_verdict("evolved_beats_fixed", verdict), *others))
    summary = summarize_paper(verdicts, "first")
    assert summary == f"On the paper's data, an evolved λ {expected} the best fixed λ."


def test_second_headline_groups_baselines_by_verdict():
    outcomes = {"bp": "supported", "bagging": "equivalent", "gasen": "equivalent"}
    rows = [make_verdict(f"csen_beats_{name}", verdict) for name, verdict in outcomes.items()]
    rows.append(make_verdict("csen_beats_bp", "contradicted", dataset="iris", headline=False))
    rows.append(make_verdict("csen_beats_bp", "inconclusive", scope="suite", count=7))
    assert summarize_paper(collect_verdicts(make_results(*rows)), "second") == (
        "On the paper's data, CSEN beats one network; it ties with Bagging and GASEN. "
        "On 7 other tables, CSEN is not shown to beat one network."
    )


def test_claim_row_has_both_verdicts_and_every_caveat():
    claim = "lambda_1_never_best"
    results = make_results(
        make_verdict(claim, "contradicted", rows="training", caveat="One reading reverses it."),
        make_verdict(claim, "inconclusive", headline=False),
        make_verdict(claim, "not tested", scope="suite", estimate=None),
    )
    [[*_, published, original, general, caveat]] = build_claim_table(collect_verdicts(results)).rows
    assert published.startswith("ahead by 0.0400 in ARV")
    assert (original, general) == ("contradicted: behind by 0.0100 in ARV", "not tested")
    assert caveat == "One reading reverses it. On test rows: inconclusive. Other tables: No data."


def test_verdict_and_evidence_rows_link_to_each_other():
    timing = make_verdict("csen_builds_faster", "supported", estimate=0.031, relative=True)
    results = make_results(
        make_verdict("evolved_beats_fixed", "equivalent", rows="training", estimate=0.0011),
        make_verdict("evolved_beats_fixed", "equivalent", estimate=0.0022, headline=False),
        make_verdict("evolved_beats_fixed", "equivalent", scope="suite", estimate=0.0033),
        timing_claims=pd.DataFrame([timing]),
    )
    html = build_report(
        {
            "verdicts": ["papers.summary.verdicts:build_main_claims"],
            "evidence": ["papers.summary.verdicts:build_evidence"],
        },
        results,
    ).to_html()
    links = re.findall(r'id="(to-\S+)" href="#(\S+)">\w+</a>\s*ahead by ([\d.%]+)', html)
    assert [size for *_, size in links] == ["0.0011", "0.0033", "3.1%"]
    for source, target, size in links:
        [row] = re.findall(rf'(?s)<tr id="{target}".*?</tr>', html)
        assert f"+{size}" in row and f'href="#{source}"' in row


def test_sensitivity_shows_significant_shifts_only():
    shifts = [
        ("a", "noisy", 0.09, "unclear"),
        ("a", "small", 0.01, "rises"),
        ("a", "large", -0.02, "falls"),
        ("b", "noisy", 0.09, "unclear"),
    ]
    rows = [
        make_verdict(claim, "equivalent", variation=name, change=name, baseline_estimate=0)
        | {"shift": shift, "shift_low": -0.03, "shift_high": -0.01, "shift_finding": finding}
        for name, claim, shift, finding in shifts
    ]
    summary = next(
        iterate_items(
            build_sections(
                ["papers.summary.verdicts:build_sensitivity"],
                make_results(sensitivity=pd.DataFrame(rows)),
            )
        )
    )
    assert [row[1:5] for row in summary.rows] == [
        ["a", "2/3", "large.", "−0.0200"],
        ["b", "0/1", "–", "–"],
    ]
