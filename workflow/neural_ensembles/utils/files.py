"""Atomic file writes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

TEMPORARY_SUFFIX = ".draft"


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds.

    As when a file is overwritten in place, a symbolic link is followed, and an existing file keeps
    its mode and group.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(TEMPORARY_SUFFIX, f".{path.name}~", path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if path.exists():
            _copy_permissions(path, temporary_path)
        temporary_path.replace(path)


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    if destination.stat().st_gid != status.st_gid:
        try:
            os.chown(destination, -1, status.st_gid)
        except PermissionError:  # Another group must not inherit this group's access.
            mode &= ~stat.S_IRWXG
    destination.chmod(mode)
