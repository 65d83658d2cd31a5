"""Report sections on the verdicts: the main claims, their evidence, and their sensitivity."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from neural_ensembles.papers import claims
from neural_ensembles.papers.claims import NOT_TESTED, format_effect
from neural_ensembles.papers.results import RunResults
from neural_ensembles.report.items import TableItem
from neural_ensembles.report.page import Block, Callout, Conclusion, Exports
from neural_ensembles.report.tables import MISSING_TEXT, Table, TableColumn
from neural_ensembles.stats.intervals import CONFIDENCE_LEVEL
from neural_ensembles.stats.paired import MARGIN, RELATIVE_MARGIN
from neural_ensembles.utils.text import join_words

CLAIM_TABLE = TableItem("verdicts", "The papers' main claims")
NCL_TABLE = TableItem("verdicts-first-paper", "The first paper's claims on its own data")
CSEN_TABLE = TableItem("verdicts-second-paper", "The second paper's claims on its own data")
SUITE_TABLE = TableItem("verdicts-in-general", "Both papers' claims on other tables")
SHIFT_TABLE = TableItem("sensitivity", "The largest shift under each change")
VARIATION_TABLE = TableItem(
    "sensitivity-{paper}-paper", "The {paper} paper's estimates under each change"
)

PAPERS = {"first": "Yao, Fischer and Brown (2001)", "second": "Hua et al. (2015)"}
EPOCH_CAP_CAVEAT = "Training is cut short on large tables, which can favour the ensemble."
INTRODUCTIONS = {
    "first": "An ensemble averages a few small neural networks to predict Austrian telephone "
    "traffic. In negative correlation learning (NCL), a penalty of weight λ pushes these members "
    "apart: at 0 each learns alone, and at 1 they learn as one model. The paper sets λ by an "
    "evolutionary search.",
    "second": "A pool of networks is trained to classify, and a search selects those that vote: "
    "cuckoo search (CSEN), or a genetic algorithm (GASEN). The other baselines are one network "
    "(BP), the whole pool (Bagging), and networks trained in turn on earlier mistakes (AdaBoost).",
}
CLAIM_NOTE = (
    "Supported and contradicted: the lead or the deficit is beyond chance. Equivalent: a tie, "
    "within a margin too small to matter. Inconclusive: the data cannot tell. Ahead means in the "
    "claim's favour; a paper's lead is computed from its tables, for the data that we test. ARV is "
    "squared error relative to that of predicting the mean, and SD is standard deviation. The "
    "first paper reports errors on training rows, so its own data is judged on those; other "
    "tables are judged on test rows."
)
VERDICT_VERBS = {
    claims.SUPPORTED: "beats",
    claims.EQUIVALENT: "ties with",
    claims.INCONCLUSIVE: "is not shown to beat",
    claims.CONTRADICTED: "loses to",
    claims.NOT_TESTED: "was not tested against",
}
# Each paper's central result: its method, and the baseline of each superiority claim.
HEADLINES = {
    "first": ("an evolved λ", {"evolved_beats_fixed": "the best fixed λ"}),
    "second": (
        "CSEN",
        {
            "csen_beats_bp": "one network",
            "csen_beats_bagging": "Bagging",
            "csen_beats_adaboost": "AdaBoost",
            "csen_beats_gasen": "GASEN",
        },
    ),
}
SHIFT_COLUMNS = [
    TableColumn("Shift", "{shift:+.4f}"),
    TableColumn("Interval", "{shift_low:+.4f} to {shift_high:+.4f}"),
]


@dataclass(frozen=True)
class MainClaim:
    """A superiority claim, the `metric` that measures it, and the paper's own wording of it."""

    statement: str
    metric: str
    paper_text: str


MAIN_CLAIMS = {
    "evolved_beats_fixed": MainClaim(
        "Evolving λ beats the best of a few fixed values.",
        "ARV",
        "its text says only “near optimal”",
    ),
    "ensemble_beats_single": MainClaim(
        "The ensemble beats one large network.",
        "ARV",
        "“better performance than a monolithic neural network”, with no figure",
    ),
    "lambda_1_never_best": MainClaim(
        "λ = 0 or 0.5 always beats λ = 1.",
        "ARV",
        "λ = 1 “did not give the best performance in all cases”",
    ),
    "csen_beats_bagging": MainClaim(
        "Networks selected by cuckoo search (CSEN) beat the whole pool (Bagging).",
        "error rate",
        "“behaves better”, “except in glass”",
    ),
    "csen_beats_gasen": MainClaim(
        "CSEN beats selection by a genetic algorithm (GASEN).",
        "error rate",
        "“lower misclassification rate”",
    ),
    "csen_beats_bp": MainClaim(
        "CSEN beats one network.", "error rate", "“lower misclassification rate”"
    ),
    "csen_builds_faster": MainClaim(
        "CSEN builds its model faster than GASEN.", "time", "“consistently shorter”"
    ),
    "csen_stable": MainClaim(
        "CSEN varies less between runs than one network.",
        "SD",
        "“strong stability”, with no figure or baseline",
    ),
}


def collect_verdicts(results: RunResults) -> pd.DataFrame:
    """Return the verdicts on whole claims, without those on single data sets.

    Each gets an `anchor` for links. Its `caveat` is never missing; if not tested, it is the reason.
    """
    names = [name for name in ("claims", "timing_claims") if name in results.tables]
    rows = pd.concat([results.tables[name] for name in names], ignore_index=True)
    is_tested_on_flows = (rows["paper"] == "first") & (rows["verdict"] != NOT_TESTED)
    rows = rows[rows["headline"] | (rows["dataset"] == "all") | is_tested_on_flows]
    caveats = rows["caveat"].astype("str").fillna("")
    if _has_capped_epochs(results):
        is_affected = (rows["claim"] == "ensemble_beats_single") & (rows["scope"] == "suite")
        caveats = caveats.mask(is_affected, (caveats + " " + EPOCH_CAP_CAVEAT).str.strip())
    return rows.assign(
        anchor=rows["claim"] + "-" + rows["scope"] + "-" + rows["rows"],
        caveat=caveats.where(rows["verdict"] != NOT_TESTED, rows["reason"]),
    )


def _has_capped_epochs(results: RunResults) -> bool:
    """Return whether any of the suite's tables had fewer epochs than the first paper's."""
    names = results.tables.keys() & {"suite/regression/trials", "suite/flows/trials"}
    paper_epoch_count = results.settings["flows"]["training"]["epochs"]
    return any(results.tables[name]["epochs"].min() < paper_epoch_count for name in names)


def build_main_claims(results: RunResults) -> list[Block]:
    """Open the report with each main claim, its published effect, our verdict and its caveats."""
    verdicts = collect_verdicts(results)
    conclusions = [
        Conclusion(title, INTRODUCTIONS[paper], summarize_paper(verdicts, paper))
        for paper, title in PAPERS.items()
    ]
    return [_build_missing_data_warning(results), *conclusions, build_claim_table(verdicts)]


def summarize_paper(verdicts: pd.DataFrame, paper: str) -> str:
    """Return the paper's central result on its own data, and on other tables if they ran."""
    method, baselines = HEADLINES[paper]
    headlines = verdicts[verdicts["headline"] & verdicts["claim"].isin(baselines)]
    sentences = []
    for scope, rows in headlines.groupby("scope", sort=False):
        names = rows["claim"].map(baselines)
        clauses = [
            f"{verb} {join_words(matches, 'or' if 'not' in verb else 'and')}"
            for verdict, verb in VERDICT_VERBS.items()
            if len(matches := names[rows["verdict"] == verdict])
        ]
        data = "the paper's data" if scope == "table" else "other tables"
        if scope == "suite" and pd.notna(table_count := rows["count"].max()):
            data = f"{table_count:.0f} other tables"
        sentences.append(f"On {data}, {method} {'; it '.join(clauses)}.")
    return " ".join(sentences)


def build_claim_table(verdicts: pd.DataFrame) -> Table:
    rows = [
        _summarize_claim(claim, claim_rows)
        for name, claim in MAIN_CLAIMS.items()
        if len(claim_rows := verdicts[verdicts["claim"] == name])
    ]
    columns = [
        TableColumn("", "{paper}"),
        TableColumn("Claim", "{claim}"),
        TableColumn("The paper found", "{published}"),
        TableColumn(
            "We find, on its data", "{table_lead}", badge="{table_verdict}", target="{table_anchor}"
        ),
        TableColumn(
            "On other tables", "{suite_lead}", badge="{suite_verdict}", target="{suite_anchor}"
        ),
        TableColumn("Caveat", "{caveat}"),
    ]
    return Table(*CLAIM_TABLE, pd.DataFrame(rows), columns, CLAIM_NOTE, is_nested=True)


def _summarize_claim(claim: MainClaim, verdicts: pd.DataFrame) -> dict[str, str]:
    """Return one row of the opening table from all the verdicts on one claim."""
    headlines = {row["scope"]: row for _, row in verdicts[verdicts["headline"]].iterrows()}
    original = headlines["table"]
    published = _format_lead(original["published"], original["relative"], claim.metric)
    summary = {
        "paper": PAPERS[original["paper"]],
        "claim": claim.statement,
        "published": f"{published} ({claim.paper_text})" if published else claim.paper_text,
        "caveat": " ".join(_collect_caveats(original, verdicts)),
        "suite_lead": MISSING_TEXT,
        "suite_verdict": "",
        "suite_anchor": "",
    }
    for scope, row in headlines.items():
        summary[f"{scope}_lead"] = _format_lead(row["estimate"], row["relative"], claim.metric)
        summary[f"{scope}_verdict"] = row["verdict"]
        summary[f"{scope}_anchor"] = row["anchor"]
    return summary


def _collect_caveats(original: pd.Series, verdicts: pd.DataFrame) -> Iterator[str]:
    if original["caveat"]:
        yield original["caveat"]
    for _, row in verdicts.iterrows():
        if row["scope"] == "table" and row["verdict"] != original["verdict"]:
            yield f"On {row['rows']} rows: {row['verdict']}."
        if row["scope"] == "suite" and row["caveat"] not in ("", original["caveat"]):
            yield f"Other tables: {row['caveat']}"


def _format_lead(effect: float, is_relative: bool, metric: str) -> str:
    if pd.isna(effect):
        return ""
    magnitude = format_effect(abs(effect), is_relative, sign="")
    if magnitude == format_effect(0, is_relative, sign=""):
        return "level"
    unit = "" if is_relative else f" in {metric}"
    return f"{'ahead' if effect > 0 else 'behind'} by {magnitude}{unit}"


def _build_missing_data_warning(results: RunResults) -> Callout | None:
    sentences = []
    if results.missing_datasets:
        sentences.append(
            f"This run could not get {join_words(results.missing_datasets)}, so whatever needs "
            "that data is untested or left out. “Missing data” says how to supply it."
        )
    if results.missing_packages:
        sentences.append(
            f"Without {join_words(results.missing_packages)}, the suite's classification and "
            "regression tables were left out. The extra “suite” installs them."
        )
    return Callout(" ".join(sentences)) if sentences else None


def build_evidence(results: RunResults) -> list[Block]:
    """Tabulate each verdict's measure, estimate and confidence interval."""
    verdicts = collect_verdicts(results)
    for column in ("estimate", "low", "high", "published"):
        verdicts[f"{column}_text"] = [
            None if pd.isna(value) else format_effect(value, is_relative)
            for value, is_relative in zip(verdicts[column], verdicts["relative"], strict=True)
        ]
    statements = verdicts["statement"]
    verdicts["heading"] = statements.where(verdicts["claimed"], "Our addition: " + statements)

    def build_table(item: TableItem, condition: str, *detail_columns: TableColumn) -> Table:
        columns = [
            TableColumn("", "{heading}"),
            TableColumn("Verdict", "", badge="{verdict}"),
            TableColumn("Estimate", "{estimate_text:s}"),
            TableColumn("Interval", "{low_text:s} to {high_text:s}"),
            *detail_columns,
            TableColumn("Caveat", "{caveat}"),
        ]
        rows = verdicts.query(condition)
        return Table(
            *item, rows, columns, is_nested=True, row_id="{anchor}", subheading="{measure}."
        )

    sample_size = TableColumn("n", "{count:.0f}")
    published = TableColumn("Paper", "{published_text:s}")
    row_kind = TableColumn("Rows", "{rows}")
    signs = TableColumn("Positive, negative", "{wins:.0f}, {losses:.0f}")
    return [
        "A split is one random division of a table's rows, and a seed fixes the initial weights. "
        "Each estimate is a difference between methods, averaged over n splits, seeds or tables. A "
        f"positive one favours a claimed lead. Intervals are {CONFIDENCE_LEVEL:.0%} confidence "
        "intervals, widened for the number of claims. The margin, the smallest difference that "
        f"counts, is {MARGIN} in ARV or error rate and {RELATIVE_MARGIN:.0%} of a relative error; "
        "claims.csv gives each verdict's margin and reason. The rank test is Wilcoxon's, which is "
        "robust to a few extreme tables. The procedure was revised after results had been seen.",
        build_table(
            NCL_TABLE, "scope == 'table' and paper == 'first'", published, row_kind, sample_size
        ),
        build_table(CSEN_TABLE, "scope == 'table' and paper == 'second'", published, sample_size),
        build_table(SUITE_TABLE, "scope == 'suite'", sample_size, signs),
    ]


def build_sensitivity(results: RunResults) -> list[Block]:
    """Report how far each variation of the protocol shifts the estimates behind the verdicts."""
    rows = results.tables["sensitivity"].dropna(subset="shift")
    introduction = (
        "The papers leave much unsaid, so a disagreement may come from a choice of ours. Each "
        "change below was run on a smaller budget, and paired by split with an unchanged run. A "
        "positive shift favours a claimed lead. sensitivity.csv has every shift."
    )
    skipped = "No claim was judged under a change: the run lacks the variations or their data."
    return [
        introduction if len(rows) else skipped,
        _build_shift_table(rows[rows["headline"].astype(bool)]),
        Exports([_build_variation_table(rows[rows["paper"] == paper], paper) for paper in PAPERS]),
    ]


def _build_shift_table(rows: pd.DataFrame) -> Table:
    """Show each variation's largest significant shift, if it has one."""
    summaries = []
    for _, group in rows.groupby(["paper", "variation"], sort=False):
        shifted = group[group["shift_finding"].isin(["rises", "falls"])]
        largest = shifted.sort_values("shift", key=abs).tail(1).to_dict("records")
        summary = dict.fromkeys(["statement", "shift", "shift_low", "shift_high"])
        summary |= {column: record[column] for record in largest for column in summary}
        first = group.iloc[0]
        description = {"paper": PAPERS[first["paper"]], "change": first["change"]}
        summaries.append(description | {"shifted": len(shifted), "claims": len(group)} | summary)
    columns = [
        TableColumn("", "{paper}"),
        TableColumn("Change", "{change}"),
        TableColumn("Shifts beyond chance", "{shifted:d}/{claims:d}"),
        TableColumn("Claim that shifts most", "{statement}"),
        *SHIFT_COLUMNS,
    ]
    return Table(*SHIFT_TABLE, pd.DataFrame(summaries), columns, is_nested=True)


def _build_variation_table(rows: pd.DataFrame, paper: str) -> Table:
    columns = [
        TableColumn("Change", "{change}"),
        TableColumn("Claim", "{statement}"),
        TableColumn("Data", "{dataset}, {rows} rows"),
        TableColumn("Unchanged", "{baseline_estimate:+.4f}"),
        *SHIFT_COLUMNS,
        TableColumn("Finding", "{shift_finding}"),
    ]
    return Table(*VARIATION_TABLE.fill_fields(paper=paper), rows, columns, is_nested=True)
