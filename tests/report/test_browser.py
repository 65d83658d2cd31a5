"""The page kit in headless Chromium: narrow viewports, forced colours, links and printing."""

import io
import json
import os
import re
import shutil
import subprocess
import time
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
import requests
from matplotlib.text import Text
from PIL import Image

from neural_ensembles.report.charts import Chart, add_legend, create_panels
from neural_ensembles.report.page import BulletList, Page, Section
from neural_ensembles.report.tables import Table, TableColumn

PHONE_VIEWPORT, DESKTOP_VIEWPORT = 390, 1366
ENTER = "\ue007"
FIND_CLIPPED_CELLS = """
    return [...document.querySelectorAll('td')].filter(cell => {
        cell.scrollIntoView({block: 'center'});
        const range = document.createRange();
        range.selectNodeContents(cell);
        const box = range.getClientRects()[0];
        const top = x => document.elementFromPoint(x, box.top + box.height / 2);
        return !cell.contains(top(box.left + 1)) || !cell.contains(top(box.right - 1));
    }).map(cell => cell.textContent);
"""


class Browser:
    """A WebDriver session."""

    def __init__(self, port, options):
        self.http = requests.Session()
        self.http.trust_env = False
        self.url = f"http://127.0.0.1:{port}/session"
        self.url += "/" + self.send_command("", capabilities={"alwaysMatch": options})["sessionId"]

    def send_command(self, path, **body):
        response = self.http.post(f"{self.url}/{path}".rstrip("/"), json=body, timeout=120)
        assert response.ok, response.text
        return response.json()["value"]

    def send_devtools(self, command, **parameters):
        return self.send_command("goog/cdp/execute", cmd=command, params=parameters)

    def run_script(self, script):
        return self.send_command("execute/sync", script=script, args=[])

    def open_page(self, path, width, **media):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.send_devtools("Emulation.setDeviceMetricsOverride", **screen)
        self.send_devtools("Emulation.setEmulatedMedia", **media)
        self.send_command("url", url="about:blank")
        self.send_command("se/log", type="performance")
        self.send_command("url", url=path.as_uri())

    def press_enter(self, selector):
        [element] = self.send_command("element", using="css selector", value=selector).values()
        self.send_command(f"element/{element}/value", text=ENTER)

    def wait_for_focus(self, element_id, timeout=10):
        deadline = time.monotonic() + timeout
        while (focused := self.run_script("return document.activeElement.id")) != element_id:
            assert time.monotonic() < deadline, f"The focus is on {focused!r}, not {element_id!r}."


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (binary and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    options = {"goog:chromeOptions": {"binary": binary, "args": flags}}
    options["goog:loggingPrefs"] = {"performance": "ALL"}
    command = ["chromedriver", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        try:
            startup_line = next(line for line in driver.stdout if "successfully" in line)
            session = Browser(re.findall(r"[0-9]+", startup_line)[-1], options)
            yield session
            session.http.delete(session.url, timeout=60)
        finally:
            driver.terminate()


def draw_two_panels(figure):
    for index, axes in enumerate(create_panels(figure, 2)):
        axes.plot([0, 1], label=f"A series with a long label, number {index}")
        axes.tick_params(labelsize=5)
    add_legend(figure)


CHART = Chart("panels", "Two panels", draw_two_panels, phone_height=4)


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    data = pd.DataFrame({"key": range(30), "name": "A method with a long name", "change": -0.064})
    name = TableColumn("Method", "{name}")
    changes = [TableColumn(f"Change {index}", "{change:+.1%}") for index in range(8)]
    verdict = TableColumn("Verdict", "", badge="supported", target="row-{key}")
    blocks = [
        Table("verdicts", "Verdicts", data, [name, verdict]),
        CHART,
        Table("evidence", "Evidence", data, [name, *changes], row_id="row-{key}"),
        Section("Details", [BulletList(["Collapsed text"])], is_collapsed=True),
    ]
    path = tmp_path_factory.mktemp("page") / "page.html"
    Page("Title", "Lead", [Section("Section", blocks)]).write_file(path)
    return path


@pytest.mark.parametrize("width", [DESKTOP_VIEWPORT, PHONE_VIEWPORT])
def test_page_fits_viewport_and_fetches_nothing(browser, page_path, width):
    browser.open_page(page_path, width)
    assert browser.run_script("return document.documentElement.scrollWidth") <= width
    log = browser.send_command("se/log", type="performance")
    events = [json.loads(entry["message"])["message"] for entry in log]
    request_events = [event for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {event["params"]["request"]["url"] for event in request_events}
    assert {url for url in urls if not url.startswith("data:")} == {page_path.as_uri()}


def test_chart_text_is_at_least_10_px_on_a_phone(browser, page_path):
    browser.open_page(page_path, PHONE_VIEWPORT)
    script = "const image = document.images[0]; return image.width / image.naturalWidth"
    scale = browser.run_script(script)
    chart = CHART.phone_version
    chart.render_image("png")
    figure = chart._figure
    min_font_size = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
    assert min_font_size / 72 * figure.dpi * scale >= 10
    assert figure.legends[0].get_window_extent().width <= figure.bbox.width


@pytest.mark.parametrize("scroll_offset", [0, 25, 60, 1000])
def test_narrow_viewport_clips_no_cell(browser, page_path, scroll_offset):
    browser.open_page(page_path, PHONE_VIEWPORT)
    browser.run_script(
        f"document.querySelectorAll('.scrollable').forEach(box => box.scrollLeft = {scroll_offset})"
    )
    assert browser.run_script(FIND_CLIPPED_CELLS) == []


def test_chart_is_visible_in_dark_high_contrast_theme(browser, page_path):
    features = {"forced-colors": "active", "prefers-color-scheme": "dark"}
    emulated = [{"name": name, "value": value} for name, value in features.items()]
    browser.open_page(page_path, DESKTOP_VIEWPORT, features=emulated)
    script = (
        "document.images[0].scrollIntoView(); return document.images[0].getBoundingClientRect()"
    )
    box = browser.run_script(script)
    png = b64decode(browser.send_devtools("Page.captureScreenshot")["data"])
    screenshot = Image.open(io.BytesIO(png)).convert("L")
    chart = np.asarray(screenshot.crop([box[side] for side in ("left", "top", "right", "bottom")]))
    assert screenshot.getpixel((2, 2)) < 50
    assert np.median(chart) > 200 and chart.min() < 100


def test_focus_follows_link_and_returns_after_back(browser, page_path):
    browser.open_page(page_path, DESKTOP_VIEWPORT)
    for key in (20, 3):
        browser.press_enter(f"#to-row-{key}")
        browser.wait_for_focus(f"row-{key}")
        browser.send_command("back")
        browser.wait_for_focus(f"to-row-{key}")


def test_evidence_row_links_back_to_verdict(browser, page_path):
    browser.open_page(page_path, PHONE_VIEWPORT)
    browser.press_enter("#row-7 a")
    browser.wait_for_focus("to-row-7")


def test_print_shows_collapsed_sections(browser, page_path):
    is_visible = "return document.querySelector('li').checkVisibility()"
    browser.open_page(page_path, DESKTOP_VIEWPORT)
    assert not browser.run_script(is_visible)
    browser.open_page(page_path, DESKTOP_VIEWPORT, media="print")
    assert browser.run_script(is_visible)
