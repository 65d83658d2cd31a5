from html.parser import HTMLParser

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural_ensembles.report.charts import Chart
from neural_ensembles.report.page import (
    BulletList,
    CodeBlock,
    DefinitionList,
    Finding,
    Page,
    Section,
    write_items,
)
from neural_ensembles.report.tables import Table, TableColumn


def make_table(names, **options):
    data = pd.DataFrame({"name": names, "value": -1 / 3})
    columns = [TableColumn("Name", "{name}"), TableColumn("Value", "{value:.2f}", "Scores")]
    return Table("scores", "Scores", data, columns, **options)


def make_chart(label="price in $, or $x^$"):
    return Chart("line", "A line", lambda figure: figure.subplots().set(xlabel=label), (3, 2))


class ParsedHTML(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("suffix", ["csv", "md", "tex"])
def test_every_table_format_includes_notice(tmp_path, suffix):
    write_items(
        [Section("S", [make_table(["a"])])], [path := tmp_path / f"scores.{suffix}"], "Only a try"
    )
    assert "Only a try" in path.read_text(encoding="utf-8")


def test_page_reuses_existing_image(tmp_path):
    (image_path := tmp_path / "line.png").write_bytes(b"abc")
    assert "base64,YWJj" in Page("T", "L", [Section("S", [make_chart()])]).to_html([image_path])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.sampled_from(["<b>", "</td>", '"', "' x='", "&lt;", "{{1}}"]), min_size=1))
def test_user_text_is_escaped_in_html(fragments):
    def parse_page(text):
        table = Table(
            "t", text, pd.DataFrame({"a": [text]}), [TableColumn(text, "{a}", text)], text
        )
        blocks = [text, table, BulletList([text]), DefinitionList({text: text}), CodeBlock(text)]
        return ParsedHTML(
            Page(text, text, [Section(text, [*blocks, Finding(text, text)])]).to_html()
        )

    text = "".join(fragments)[:30]
    assert parse_page(text).tags == parse_page("plain").tags
    assert parse_page(text).texts.count(text) == parse_page("plain").texts.count("plain")


def test_page_omits_empty_blocks():
    empty = Section("Collapsed", [make_table([]), BulletList([]), None], is_collapsed=True)
    assert "Collapsed" not in Page("T", "L", [Section("S", ["Text", empty])]).to_html()
