import numpy as np
import pandas as pd

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import canonicalize_table, describe_source, digest_table
from neural_ensembles.pipeline.settings import load_defaults

ENTRIES = load_defaults()["datasets"]

IRIS = pd.read_csv(get_bundled_path("iris"))


def test_digest_ignores_row_order_and_last_bit_but_not_values():
    noisy = IRIS.assign(sepal_width=np.nextafter(IRIS.sepal_width, 9)).sample(
        frac=1, random_state=0
    )
    assert digest_table(canonicalize_table(noisy)) == ENTRIES["iris"]["digest"]
    noisy.iloc[0, 0] += 1e-6
    assert digest_table(canonicalize_table(noisy)) != ENTRIES["iris"]["digest"]


def test_mirror_description_names_original():
    description = describe_source(ENTRIES["austria"], "mirror")
    assert description == "A local copy of calldata.rda, published at github.com/cran/sand"
