"""Resolve a run's data sets, and fetch each from a mirror, its publisher or the bundled copy.

Jobs produce most prepared tables. A data set with no bundled copy may be unavailable, which
determines the jobs, so it has no rule: it is fetched and cached while the Snakefile is read. The
Snakefile imports this module, so pandas is imported only once there is a file to parse.
"""

import hashlib
import io
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from zipfile import ZipFile

from neural_ensembles.pipeline.digests import UserFile, check_not_overwritten, digest_file
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import SECTION_BY_DATASET_KIND, Settings
from neural_ensembles.utils.files import write_atomically
from neural_ensembles.utils.text import check_known_names, suggest_name

if TYPE_CHECKING:
    import pandas as pd

    from neural_ensembles.datasets.prepared import DatasetEntry

# The dotted paths of the settings whose `datasets` list selects what a run needs.
DATASET_SECTIONS = ("flows", "suite.flows", "selection", "traffic")
MIRROR_HINT = "  Run again online, or put those files in a directory and add --config mirror=DIR."
TIMEOUT_SECONDS = 4  # until the response starts, retries included
DEADLINE_SECONDS = 120  # for the whole body; the largest file has 2 MB
RETRY_COUNT = 3
RETRY_BACKOFF_SECONDS = 0.1
TRANSIENT_STATUS_CODES = (429, 500, 502, 503, 504)
# Downloads are concurrent, but parsing is serial: readers import libraries and filter warnings.
_PARSE_LOCK = threading.Lock()


class DatasetUnavailableError(OSError):
    """No source provided the data set. The message says how each one failed."""


class DatasetCatalog:
    """The selected data sets, grouped by how they are produced."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        entries = settings["datasets"]
        self.regression = [name for name, entry in entries.items() if entry["kind"] == "regression"]
        self._fallback = settings["flows"]["fallback"]
        flow_names = [name for name, entry in entries.items() if entry["kind"] == "flows"]
        check_known_names(self._fallback, flow_names, "flows.fallback: {!r} is no flows data set.")
        names = [name for section in DATASET_SECTIONS for name in self._list_selected(section)]
        self._entries = {name: entries[name] for name in names + self.regression + self._fallback}
        published = [name for name, entry in entries.items() if "digest" in entry]
        self.bundled = [name for name in published if get_bundled_path(name).is_file()]
        self.unbundled = [name for name in self._list_with("digest") if name not in self.bundled]
        self.generated = self._list_with("generate")
        self.user_files = {
            name: UserFile.from_setting(f"datasets.{name}.path", entries[name]["path"])
            for name in self._list_with("path")
        }

    @property
    def missing(self) -> list[str]:
        return [name for name in self.unbundled if not self._is_cached(name)]

    def list_available(self, section: str) -> list[str]:
        """Return the data sets of one of `DATASET_SECTIONS`, without the missing ones."""
        names, missing = self._list_selected(section), self.missing
        if section == "flows" and set(names) & set(missing):
            names = list(dict.fromkeys([*self._fallback, *names]))
        return [name for name in names if name not in missing]

    def fetch_missing(self) -> list[str]:
        """Verify the mirror, fetch the unbundled data sets, and return notes on what is skipped."""
        mirror = get_mirror_directory(self._settings)
        if mirror and not mirror.is_dir():
            raise ValueError(f"mirror: there is no directory {mirror}.")
        for entry in self._entries.values():
            find_in_mirror(entry, mirror)
        notes = self._fetch_concurrently(self.missing)
        for name, entry in self._settings["datasets"].items():
            if "path" in entry and name not in self._entries:
                section = SECTION_BY_DATASET_KIND[entry["kind"]]
                notes.append(f"Not run: your table {name}. Add it to {section}.datasets.")
        return notes

    def _list_selected(self, section: str) -> list[str]:
        names = reduce(getitem, section.split("."), self._settings)["datasets"]
        message = section + ".datasets: there is no data set {!r}."
        check_known_names(names, self._settings["datasets"], message)
        return names

    def _list_with(self, key: str) -> list[str]:
        return [name for name, entry in self._entries.items() if key in entry]

    def _get_paths(self, name: str) -> tuple[Path, Path]:
        directory = Path(self._settings["results"], "data")
        return directory / f"{name}.csv", directory / f"{name}.json"

    def _is_cached(self, name: str) -> bool:
        table_path, json_path = self._get_paths(name)
        if not (table_path.exists() and json_path.exists()):
            return False
        record, expected = json.loads(json_path.read_bytes()), self._entries[name]["digest"]
        is_unmodified = record.get("file_sha256") == digest_file(table_path)
        return record["digest"] == expected and (is_unmodified or _has_digest(table_path, expected))

    def _fetch_concurrently(self, names: list[str]) -> list[str]:
        """Fetch all at once, so that an unreachable network costs one timeout."""
        for name in names:
            check_not_overwritten(self._settings, self._get_paths(name))
        with ThreadPoolExecutor(len(names) or 1) as pool:
            futures = {name: pool.submit(fetch_dataset, name, self._settings) for name in names}
        notes = []
        for name, future in futures.items():
            try:
                self._write_cache(name, *future.result())
            except DatasetUnavailableError as error:
                notes.append(self._describe_missing(name, str(error)))
        return [*notes, MIRROR_HINT] if notes else []

    def _write_cache(self, name: str, table: pd.DataFrame, source: str) -> None:
        from neural_ensembles.datasets.prepared import write_dataset

        table_path, json_path = self._get_paths(name)
        # The provenance is renamed last, so its presence implies a complete table.
        with write_atomically(json_path) as new_json, write_atomically(table_path) as new_table:
            write_dataset(table, name, self._entries[name], source, new_table, new_json)

    def _describe_missing(self, name: str, reason: str) -> str:
        lines = [f"Missing: {name} ({reason}). Everything that needs it was left out."]
        for file_name, file in self._entries[name].get("files", {}).items():
            url = next(iter(file["urls"]), "")
            lines.append(f"  {url}" if url.endswith(f"/{file_name}") else f"  {file_name} {url}")
        return "\n".join(lines)


def _has_digest(table_path: Path, expected: str) -> bool:
    """Compare the parsed values, which is slower than comparing the file's checksum."""
    from neural_ensembles.datasets.prepared import digest_table, read_dataset

    try:
        return digest_table(read_dataset(table_path)) == expected
    except ValueError, KeyError:
        return False


def get_bundled_path(name: str) -> Path:
    return RESOURCES / "data" / f"{name}.csv"


def get_mirror_directory(settings: Settings) -> Path | None:
    return Path(settings["mirror"]).expanduser().resolve() if settings["mirror"] else None


def fetch_dataset(name: str, settings: Settings) -> tuple[pd.DataFrame, str]:
    """Call `fetch_table` with the sources that `settings` gives."""
    entry, mirror = settings["datasets"][name], get_mirror_directory(settings)
    bundled = get_bundled_path(name)
    return fetch_table(entry, mirror=mirror, offline=settings["offline"], bundled=bundled)


def fetch_table(
    entry: DatasetEntry, *, mirror: Path | None, offline: bool, bundled: Path
) -> tuple[pd.DataFrame, str]:
    """Return the canonical table, verified against the entry's digest, and its source.

    An invalid download is skipped. An invalid local file raises a ValueError that names it.
    """
    if paths := find_in_mirror(entry, mirror):
        contents = [path.read_bytes() for path in paths]
        return _parse_files(entry, contents, " with ".join(map(str, paths))), "mirror"
    failure = "the run is offline" if offline else "it has no address"
    if entry.get("files") and not offline:
        try:
            contents = [_download_file(name, file) for name, file in entry["files"].items()]
            return _parse_files(entry, contents, "the download"), "publisher"
        except (DatasetUnavailableError, ValueError) as error:
            failure = str(error).rstrip(".")
    if bundled.is_file():
        import pandas as pd

        return _verify_table(entry, pd.read_csv(bundled), str(bundled)), "bundled"
    raise DatasetUnavailableError(failure)


def find_in_mirror(entry: DatasetEntry, mirror: Path | None) -> list[Path]:
    """Return the entry's files if the mirror has them all. A wrong checksum raises a ValueError."""
    if mirror is None:
        return []
    files = {mirror / name: file for name, file in entry.get("files", {}).items()}
    paths = [path for path in files if path.is_file()]
    for path in paths:
        if not _has_checksum(path.read_bytes(), files[path]):
            raise ValueError(
                f"{path} has the wrong checksum: the publisher's file has SHA-256 "
                f"{files[path]['sha256']}. Replace it, or remove it from the mirror."
            )
    return paths if len(paths) == len(files) else []


def _has_checksum(content: bytes, file: Settings) -> bool:
    return file.get("sha256") in (None, hashlib.sha256(content).hexdigest())


def _download_file(name: str, file: Settings) -> bytes:
    """Return the file `name` from the first of its URLs that gives the right checksum."""
    failures = []
    for url in file["urls"]:
        try:
            content = _fetch_url(url)
            if url.endswith(".zip"):
                content = ZipFile(io.BytesIO(content)).read(name)
            if _has_checksum(content, file):
                return content
            failures.append("wrong checksum")
        except DatasetUnavailableError as error:
            failures.append(str(error))
        except TimeoutError:
            failures.append("timeout")
        except Exception as error:  # A damaged archive can raise nearly any type.
            failures.append(f"{type(error).__module__.partition('.')[0]}.{type(error).__name__}")
    raise DatasetUnavailableError(f"the download of {name} failed: {', '.join(failures)}")


def _fetch_url(url: str) -> bytes:
    """Return the response body. Failed connections and transient HTTP errors are retried."""
    import requests
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(
        RETRY_COUNT,
        backoff_factor=RETRY_BACKOFF_SECONDS,
        status_forcelist=TRANSIENT_STATUS_CODES,
        raise_on_status=False,
    )
    with requests.Session() as session:
        session.mount(url, HTTPAdapter(max_retries=retry))
        request = partial(session.get, url, timeout=TIMEOUT_SECONDS, stream=True)
        response = _call_with_timeout(request, TIMEOUT_SECONDS)
        if not response.ok:
            raise DatasetUnavailableError(f"HTTP {response.status_code}")
        return _call_with_timeout(lambda: response.content, DEADLINE_SECONDS)


def _call_with_timeout[Result](function: Callable[[], Result], seconds: float) -> Result:
    """Call `function` in a daemon thread, which is abandoned with a TimeoutError after `seconds`.

    The timeout of `requests` excludes name resolution, and restarts with each received byte.
    """
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future.result(seconds)


def _parse_files(entry: DatasetEntry, contents: list[bytes], origin: str) -> pd.DataFrame:
    with _PARSE_LOCK:
        from neural_ensembles.datasets.readers import READERS

        name = entry.get("reader")
        if name and name not in READERS:
            raise ValueError(f"There is no reader called {name!r}. {suggest_name(name, READERS)}")
        try:
            table = READERS[name](*contents) if name else _parse_plain_files(entry, contents)
        except Exception as error:  # Each format's library raises its own types.
            kind = name or entry["kind"]
            raise ValueError(f"{origin} cannot be read as the {kind} data: {error!r}.") from error
        return _verify_table(entry, table, origin)


def _parse_plain_files(entry: DatasetEntry, contents: list[bytes]) -> pd.DataFrame:
    """Read files that have no `reader` as a user's files, and concatenate them."""
    import pandas as pd

    from neural_ensembles.datasets.readers import prepare_table, read_user_file

    tables = []
    with TemporaryDirectory() as directory:
        for name, content in zip(entry["files"], contents, strict=True):
            path = Path(directory, Path(name).name)
            path.write_bytes(content)
            tables.append(read_user_file(path, entry))
    return prepare_table(pd.concat(tables, ignore_index=True), entry)


def _verify_table(entry: DatasetEntry, table: pd.DataFrame, origin: str) -> pd.DataFrame:
    from neural_ensembles.datasets.prepared import canonicalize_table, digest_table

    table = canonicalize_table(table)
    if (actual := digest_table(table)) != entry["digest"]:
        raise ValueError(
            f"{origin} does not hold the published values: their digest is {actual}, "
            f"not {entry['digest']}."
        )
    return table
