import io
import warnings

import numpy as np
import pytest
from PIL import Image

from neural_ensembles.report.charts import Chart


def make_chart(label="price in $, or $x^$"):
    return Chart("line", "A line", lambda figure: figure.subplots().set(xlabel=label), (3, 2))


@pytest.mark.parametrize("file_format", ["png", "pdf"])
def test_figure_bytes_do_not_depend_on_date(monkeypatch, file_format):
    first = make_chart().render_image(file_format)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000000")
    assert make_chart().render_image(file_format) == first
    assert make_chart().render_image(file_format, "Only a try") != first


def test_notice_is_drawn_below_figure():
    plain, with_notice = (
        Image.open(io.BytesIO(make_chart().render_image("png", notice)))
        for notice in (None, "A try")
    )
    assert with_notice.width == plain.width
    assert with_notice.crop((0, plain.height, *with_notice.size)).convert("L").getextrema()[0] < 200


def test_notice_does_not_move_bottom_legend():
    def draw_figure(figure):
        figure.subplots().plot([0, 1], label="A line")
        figure.legend(loc="outside lower center")

    plain, with_notice = (
        Image.open(io.BytesIO(Chart("c", "C", draw_figure, (3, 2)).render_image("png", notice)))
        for notice in (None, "A try")
    )
    # Antialiasing may differ, but not which rows of pixels are dark.
    dark_rows = [
        np.asarray(image.convert("L"))[: plain.height].min(axis=1) < 128
        for image in (plain, with_notice)
    ]
    assert (dark_rows[0] != dark_rows[1]).sum() < 6


@pytest.mark.parametrize("file_format", ["png", "pdf"])
def test_cjk_labels_have_glyphs(file_format):
    def draw_figure(figure):
        figure.subplots().barh(["价格", "東京の駅", "서울", "λ"], [1, 2, 3, 4])

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rendered = Chart("labels", "Labels", draw_figure).render_image(file_format)
    assert (b"/Type3" in rendered) == (file_format == "pdf")
