"""`predict` and the ONNX file match levels by one rule."""

import random
import unicodedata
from functools import partial

import numpy as np
import pytest

from neural_ensembles.export.graph import Graph
from neural_ensembles.export.inputs import match_levels
from neural_ensembles.preprocessing.columns import CategoryColumn
from neural_ensembles.tables.values import to_label

LEVELS = [
    "Bath",
    "bath",
    "New York",
    "Zürich",
    "Straße",
    "St John's",
    "Москва",
    "ガス",
    "007",
    "0.1",
]
LEVELS += ["100000", "True", "", "long " * 300 + "name"]
EXPECTED_LEVELS = {
    "bAth": "Bath",
    " BATH. ": "Bath",
    "\tbath ": "bath",
    "new \xa0 YORK": "New York",
    "\uff2e\uff45\uff57\u3000York": "New York",
    "ZU\u0308RICH": "Zürich",
    "STRASSE": "Straße",
    "st john\u2019s": "St John's",
    "Москва".swapcase(): "Москва",
    "ｶﾞｽ": "ガス",
    "7": "007",
    " +07.00\t": "007",
    "0.10000000149011612": "0.1",
    "1e+05": "100000",
    "1": "True",
    "TRUE": "True",
    " n/a": "",
    LEVELS[-1]: LEVELS[-1],
    "Baths": None,
    "Baht": None,
    "NewYork": None,
    "Zurich": None,
    "70": None,
    "1e999": None,
}
FRAGMENTS = [*"aAsSßfiﬁİéệΐΣς한ｶﾞガ™ \t\xa0.…'\u201901e7+-_\uff17?:[]\\^&", "true", "nan", "inf"]
EDITS = [
    str.upper,
    str.lower,
    str.title,
    partial(unicodedata.normalize, "NFD"),
    partial(unicodedata.normalize, "NFKC"),
    " {}".format,
    "{}.".format,
    "{}\t".format,
    "0{}".format,
]


def make_category(levels):
    return CategoryColumn(
        "town", 0, tuple(levels), (3,) * len(levels), high_cardinality=False, off_value=0.0
    )


@pytest.fixture
def match_in_onnx(tmp_path, open_onnx):
    def match_texts(column, texts):
        """A second column with other levels shares the regular expressions."""
        graph, other = Graph(["town"]), make_category(["7", "BATH", "x", "X"])
        _, indices = match_levels([other, column], [graph.add_input("town", object, "")] * 2)
        graph.add_output("index", indices.unsqueeze(1), 1, "")
        (tmp_path / "levels.onnx").write_bytes(graph.to_model("levels").SerializeToString())
        [result] = open_onnx(tmp_path / "levels.onnx").run(None, {"town": texts[:, None]})
        return result[:, 0].tolist()

    return match_texts


def test_spellings_match_their_level_and_other_names_are_unseen(match_in_onnx):
    column, texts = make_category(LEVELS), np.array([*EXPECTED_LEVELS], object)
    expected = [[*LEVELS, None].index(level) for level in EXPECTED_LEVELS.values()]
    assert column.read_values(texts).tolist() == expected
    assert match_in_onnx(column, texts) == expected


@pytest.mark.parametrize("seed", range(4))
def test_onnx_agrees_with_predict_on_random_spellings(match_in_onnx, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(FRAGMENTS, k=rng.randint(0, 3))) for _ in range(130)]
    column = make_category(dict.fromkeys(map(to_label, words[:30])))
    texts = words + [rng.choice(EDITS)(rng.choice(EDITS)(word)) for word in words[:30] * 8]
    actual = match_in_onnx(column, np.array(texts, object))
    for text, index in zip(texts, actual, strict=True):
        try:
            assert column.matcher.find_index(text) == index, ascii(text)
        except ValueError as error:  # ONNX cannot raise an error
            assert "could be any of the levels" in str(error)


def test_float32_values_match_fractional_levels():
    indices = make_category(["0.1", "0.7"]).read_values(np.float32([0.7, 0.1, 0.3]))
    assert indices.tolist() == [1, 0, 2]
