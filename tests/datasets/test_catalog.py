import hashlib
import inspect
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import requests

from neural_ensembles.datasets import catalog, readers
from neural_ensembles.datasets.catalog import (
    DatasetCatalog,
    DatasetUnavailableError,
    fetch_table,
    get_bundled_path,
)
from neural_ensembles.datasets.prepared import describe_source
from neural_ensembles.pipeline.settings import load_defaults, resolve_settings

ENTRIES = load_defaults()["datasets"]
IRIS = pd.read_csv(get_bundled_path("iris"))
# The publisher's format, in another row order.
IRIS_FILE = (
    IRIS[::-1].assign(target="Iris-" + IRIS.target).to_csv(header=False, index=False).encode()
)
CORRUPT_FILE = IRIS_FILE.replace(b"5.1", b"5.2", 1)


@pytest.fixture
def server(monkeypatch):
    """Run a loopback HTTP server whose behavior depends on the request path."""
    monkeypatch.setattr(catalog, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive, finished = io.BytesIO(), threading.Event()
    monkeypatch.setattr(catalog, "DEADLINE_SECONDS", 1)
    monkeypatch.setattr(catalog, "RETRY_BACKOFF_SECONDS", 0)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("iris.data", IRIS_FILE)
    bodies = {
        "good": IRIS_FILE,
        "corrupt": CORRUPT_FILE,
        "good.zip": archive.getvalue(),
        "bad.zip": IRIS_FILE,
    }
    # The central directory is intact, and the compressed stream is not.
    bodies["damaged.zip"] = bodies["good.zip"][:40] + b"\xff" * 20 + bodies["good.zip"][60:]
    bodies |= {"busy": IRIS_FILE, "dropped": IRIS_FILE, "down": IRIS_FILE}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            httpd.requested.append(name)
            is_first_request = httpd.requested.count(name) == 1
            if name == "dropped" and is_first_request:
                return
            statuses = {"absent": 404, "down": 503, "busy": 503 if is_first_request else 200}
            self.send_response(statuses.get(name, 200))
            self.send_header("Content-Length", str(len(bodies.get(name, IRIS_FILE))))
            self.end_headers()
            self.wfile.write(bodies.get(name, IRIS_FILE if name == "absent" else IRIS_FILE[:100]))
            if name == "hanging":
                finished.wait()
            while name == "trickling" and not finished.wait(0.05):
                self.wfile.write(b"0")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requested = []
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        yield httpd
        finished.set()
        httpd.shutdown()


@pytest.fixture
def fetch_iris(server, tmp_path):
    def fetch_iris(*paths, checksum=True, bundled=False, offline=False):
        file = {"urls": [f"http://127.0.0.1:{server.server_port}/{path}" for path in paths]}
        if checksum:
            file["sha256"] = hashlib.sha256(IRIS_FILE).hexdigest()
        bundled_path = get_bundled_path("iris") if bundled else tmp_path / "none.csv"
        entry = ENTRIES["iris"] | {"files": {"iris.data": file}}
        table, source = fetch_table(entry, mirror=tmp_path, offline=offline, bundled=bundled_path)
        pd.testing.assert_frame_equal(table, IRIS)
        return source

    return fetch_iris


@pytest.mark.parametrize("path", ["good", "good.zip"])
def test_publisher_takes_precedence_over_bundled_copy(fetch_iris, path):
    assert fetch_iris(path, bundled=True) == "publisher"


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("corrupt", "wrong checksum"),
        ("short", "ChunkedEncodingError"),
        ("hanging", "ConnectionError|timeout"),
        ("absent", "HTTP 404"),
        ("bad.zip", "BadZipFile"),
        ("damaged.zip", "zlib.error"),
        ("down", "HTTP 503"),
        ("trickling", "timeout"),
    ],
)
def test_invalid_download_is_skipped(fetch_iris, path, reason):
    assert fetch_iris(path, "good") == "publisher"
    assert fetch_iris(path, bundled=True) == "bundled"
    with pytest.raises(DatasetUnavailableError, match=reason):
        fetch_iris(path)


@pytest.mark.parametrize("path", ["busy", "dropped"])
def test_retries_transient_failure(fetch_iris, server, path):
    assert fetch_iris(path) == "publisher"
    assert server.requested == [path, path]


def test_digest_is_verified_without_checksum(fetch_iris):
    assert fetch_iris("good", checksum=False) == "publisher"
    with pytest.raises(DatasetUnavailableError, match="published values"):
        fetch_iris("corrupt", checksum=False)


def test_offline_and_mirror_send_no_request(fetch_iris, server, tmp_path):
    assert fetch_iris("good", offline=True, bundled=True) == "bundled"
    (tmp_path / "iris.data").write_bytes(IRIS_FILE)
    assert fetch_iris("good", bundled=True) == "mirror"
    assert server.requested == []


@pytest.mark.parametrize(
    ("content", "checksum"), [(CORRUPT_FILE, True), (CORRUPT_FILE, False), (b"", False)]
)
def test_error_names_invalid_mirror_file(fetch_iris, tmp_path, content, checksum):
    (tmp_path / "iris.data").write_bytes(content)
    with pytest.raises(ValueError, match=r"/iris\.data"):
        fetch_iris("good", bundled=True, checksum=checksum)


@pytest.mark.parametrize(
    ("name", "feature_count", "class_sizes"),
    [
        ("iris", 4, [50, 50, 50]),
        ("wine", 13, [48, 59, 71]),
        ("cancer", 9, [241, 458]),
        ("glass", 9, [51, 163]),
        ("thyroid", 21, [166, 368, 6666]),
        ("crab", 6, [100, 100]),
    ],
)
def test_bundled_copies_match_published_counts(name, feature_count, class_sizes):
    table, _ = fetch_table(ENTRIES[name], mirror=None, offline=True, bundled=get_bundled_path(name))
    assert table.shape[1] - 1 == feature_count
    assert sorted(table.target.value_counts()) == class_sizes
    assert table.isna().sum().sum() == (16 if name == "cancer" else 0)


def test_plain_table_needs_no_reader(tmp_path):
    rows = IRIS.rename(columns={"target": "Species"}).assign(id=range(150))
    rows[:70].to_csv(tmp_path / "first.csv", sep=";", decimal=",", index=False)
    rows[70:].to_csv(tmp_path / "second.csv", index=False)
    entry = {"kind": "classification", "target": "Species", "ignore": ["id"]}
    entry["files"] = {"first.csv": {"urls": []}, "second.csv": {"urls": []}}
    entry["digest"] = ENTRIES["iris"]["digest"]
    table, _ = fetch_table(entry, mirror=tmp_path, offline=True, bundled=tmp_path / "none")
    pd.testing.assert_frame_equal(table, IRIS)


@pytest.mark.parametrize("name", [name for name in ENTRIES if "files" in ENTRIES[name]])
def test_every_published_dataset_has_reader_credit_and_source(name):
    entry = ENTRIES[name]
    assert entry["credit"]
    if "reader" in entry:
        inspect.signature(readers.READERS[entry["reader"]]).bind(*entry["files"])
    assert all(file in describe_source(entry, "mirror") for file in entry["files"])


def test_hanging_network_costs_one_timeout(tmp_path, monkeypatch):
    """Like an unresponsive DNS server, the patched `get` ignores its timeout and blocks."""
    names = ["trade", "kansas", "herault", "paris", "us_migration", "korea", "swiss", "leeds"]
    barrier, finished, arrivals = threading.Barrier(len(names)), threading.Event(), []

    def block_request(session, url, **options):
        arrivals.append(barrier.wait(timeout=20))
        finished.wait()

    monkeypatch.setattr(requests.Session, "get", block_request)
    monkeypatch.setattr(catalog, "TIMEOUT_SECONDS", 1)
    settings = {"flows": {"datasets": names}, "selection": {"datasets": []}}
    dataset_catalog = DatasetCatalog(resolve_settings(settings | {"results": str(tmp_path)}))
    monkeypatch.setattr(DatasetCatalog, "missing", names)
    notes = "\n".join(dataset_catalog.fetch_missing())
    finished.set()
    assert len(arrivals) == len(names)
    assert notes.count("timeout") == len(names)
    assert "/data/mass_mtp.rda" in notes
    assert dataset_catalog.list_available("flows") == ["canada"]  # the fallback
