"""Content digests of what Snakemake does not track: imported code, and the user's input files."""

import ast
import hashlib
import os
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path

from neural_ensembles import MODULES_BY_NAME
from neural_ensembles.pipeline.installation import PACKAGE_DIRECTORY, RESOURCES, WORKFLOW_DIRECTORY
from neural_ensembles.pipeline.settings import Settings

# The settings that name a file, at the top level or in an entry of `studies` or `datasets`.
FILE_SETTINGS = ("data", "model", "predict", "regions", "totals", "scenario", "path")
# By import name, the distributions whose versions can change a result.
NUMERICAL_LIBRARIES = {
    "matplotlib": ["matplotlib"],
    "numba": ["numba", "llvmlite", "numpy"],
    "numpy": ["numpy"],
    "onnx": ["onnx"],
    "pandas": ["pandas", "pyarrow", "numpy"],
    "scipy": ["scipy", "numpy"],
    "sklearn": ["scikit-learn", "scipy", "numpy"],
}
IMPORT_STATEMENT = re.compile(rb"(?m)^ *(from [\w.]+ import (?:\([^)]*\)|.*)|import [\w.]+)")


@dataclass(frozen=True)
class UserFile:
    """An input file, passed as a param because Snakemake reads braces in inputs as wildcards.

    Jobs rerun when its name or content changes, whatever its directory or modification time.
    """

    path: str = field(compare=False, repr=False)
    name: str
    digest: str

    @classmethod
    def from_setting(cls, setting: str, path: str) -> UserFile:
        absolute = Path(path).expanduser().absolute()
        if not absolute.is_file():
            raise ValueError(f"{setting}: there is no file {absolute}.")
        relative = os.path.relpath(absolute.parent.resolve() / absolute.name)
        return cls(relative, absolute.name, digest_file(absolute))


def check_not_overwritten(settings: Settings, outputs: Iterable[Path]) -> None:
    """Raise a ValueError if a file that `settings` name is one of `outputs`, by any path."""
    entries = [settings, *settings["studies"].values(), *settings["datasets"].values()]
    inputs = [(key, entry[key]) for entry in entries for key in FILE_SETTINGS if entry.get(key)]
    for output in filter(Path.exists, outputs):
        for key, name in inputs:
            if (path := Path(name).expanduser()).exists() and path.samefile(output):
                raise ValueError(
                    f"{key}: {name} is also an output of this run, which would overwrite it. "
                    f"Copy it out of {settings['results']}, and give the copy's path."
                )


def digest_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's content."""
    status = path.stat()
    return _digest_revision(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@cache
def _digest_revision(path: Path, cache_key: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_script(script: str, *assets: str) -> str:
    """Digest a script, the package's modules that it can import, and their libraries' versions.

    `script` is relative to `workflow/scripts`. `assets` are glob patterns within the package, for
    dependencies that no import shows, such as templates.
    """
    modules = find_dependencies(WORKFLOW_DIRECTORY / "scripts" / script, include_lazy=True)
    imports = {name for path in modules for name in _list_imports(path)}
    files = set(modules)
    if any(name.endswith(".RESOURCES") for name in imports):  # It may read the papers' results.
        files.update(RESOURCES.glob("published/*.csv"))
    for pattern in assets:
        if not (matches := set(filter(Path.is_file, PACKAGE_DIRECTORY.glob(pattern)))):
            raise FileNotFoundError(f"No file in {PACKAGE_DIRECTORY} matches {pattern!r}.")
        files |= matches
    packages = {name.partition(".")[0] for name in imports}
    libraries = {library for name in packages for library in NUMERICAL_LIBRARIES.get(name, ())}
    return _combine_digests([*map(digest_file, files), *map(_get_version, libraries)])


def digest_plugin(name: str, source: str) -> str:
    """Digest the module of a user's method and its local imports, without executing them.

    `source` is the value of the setting `methods.{name}`, as in "module:function".
    """
    module = source.partition(":")[0]
    root = _find_import_root(module)
    if root is None or not _find_module_files(module, root):
        raise ValueError(
            f"methods.{name}: there is no module {module!r}, neither in the working directory "
            f"({Path.cwd()}) nor among the installed packages."
        )
    is_installed = root.is_relative_to(sysconfig.get_path("purelib"))

    def find_local_imports(path: Path) -> set[Path]:
        try:
            imports = [] if is_installed else list(_parse_imports(path.read_bytes(), path, root))
        except (SyntaxError, ImportError) as error:
            raise ValueError(f"methods.{name}: {path} cannot be parsed: {error}") from None
        return {file for imported in imports for file in _find_executed_files(imported, root)}

    files = _traverse_imports(_find_executed_files(module, root), find_local_imports)
    return _combine_digests([source, *map(digest_file, files)])


def find_dependencies(script: Path, include_lazy: bool = False) -> set[Path]:
    """Return the script and the package's modules that it imports, transitively."""
    return _traverse_imports([script], lambda path: _find_package_imports(path, include_lazy))


def _parse_imports(source: bytes, path: Path, root: Path) -> Iterator[str]:
    """Yield the absolute dotted names that `source`, of a module under `root`, imports."""
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            if node.level:
                package = ".".join(path.parent.relative_to(root).parts)
                module = resolve_name("." * node.level + module, package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _traverse_imports(
    start: Iterable[Path], find_imports: Callable[[Path], set[Path]]
) -> set[Path]:
    visited, pending = set(), set(start)
    while pending:
        visited.add(path := pending.pop())
        pending |= find_imports(path) - visited
    return visited


@cache
def _find_package_imports(path: Path, include_lazy: bool) -> set[Path]:
    """With `include_lazy`, add the modules that a caller of `import_module` names in literals."""
    files = set(filter(None, map(_find_defining_file, _list_imports(path))))
    # The package's own lazy exports are resolved one by one, in `_find_defining_file`.
    if include_lazy and path != PACKAGE_DIRECTORY / "__init__.py":
        source = path.read_text(encoding="utf-8")
        if "import_module(" in source:
            names = re.findall(rf'"(?:{PACKAGE_DIRECTORY.name}\.)?([\w.]+)"', source)
            paths = (PACKAGE_DIRECTORY / f"{name.replace('.', '/')}.py" for name in names)
            files.update(filter(Path.is_file, paths))
    return files


@cache
def _find_defining_file(name: str) -> Path | None:
    """Return the file that defines a dotted name, or None if it is outside the package."""
    package, *parts = name.split(".")
    if package != PACKAGE_DIRECTORY.name:
        return None
    if parts and parts[0] in MODULES_BY_NAME:
        name = f"{package}.{MODULES_BY_NAME[parts[0]]}"
    files = _find_module_files(name, PACKAGE_DIRECTORY.parent)
    return files[-1] if files else _find_defining_file(name.rpartition(".")[0])


def _find_import_root(module: str) -> Path | None:
    """Return the directory from which `module` is imported. The working directory comes first."""
    if _find_module_files(module, Path.cwd()):
        return Path.cwd()
    if (spec := find_spec(module.partition(".")[0])) is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent


def _find_module_files(module: str, root: Path) -> list[Path]:
    stem = root.joinpath(*module.split("."))
    return list(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")))


def _find_executed_files(name: str, root: Path) -> list[Path]:
    """Return the files that importing `a.b.c` executes: those of `a`, `a.b` and `a.b.c`."""
    parent = name.rpartition(".")[0]
    return (_find_executed_files(parent, root) if parent else []) + _find_module_files(name, root)


def _combine_digests(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()[:16]


@cache
def _list_imports(path: Path) -> list[str]:
    """Parse only the import statements of one of our files, which is several times faster."""
    statements = b"\n".join(IMPORT_STATEMENT.findall(path.read_bytes()))
    return list(_parse_imports(statements, path, PACKAGE_DIRECTORY.parent))


@cache
def _get_version(library: str) -> str:
    return " ".join(f"{library}=={package.version}" for package in distributions(name=library))
