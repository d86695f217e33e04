"""Finding files with Polars' own listing, and scanning one of a hive-partitioned set on its own."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.writing import PathName, is_url

StorageOptions: TypeAlias = dict[str, Any] | None

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
IO_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
SOURCES = 'Pass a file, a folder or a glob. The URL of a folder ends with "/".'


def reason(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def reading(path: str, *also: type[Exception]) -> Iterator[None]:
    """Turn an I/O error, or one of the types in `also`, into an EvalError that names the file."""
    blamed: tuple[type[BaseException], ...] = (*IO_ERRORS, *also)
    try:
        yield
    except blamed as error:
        fix = "Repair the file, or leave it out with a glob such as logs/**/*.parquet."
        if isinstance(error, FileNotFoundError):
            fix = SOURCES
        raise EvalError(f"{path!r} cannot be read ({reason(error)}). {fix}") from error


def find(source: PathName | Iterable[PathName], storage_options: StorageOptions) -> list[str]:
    """The files of a path, a URL, a folder, a glob, or a list of those. Paths become absolute."""
    found: list[str] = []
    for given in as_list(source):
        if not isinstance(given, str | os.PathLike):
            raise EvalError(f"source= takes paths or URLs, not {type(given).__name__}. {SOURCES}")
        text = os.fspath(given)
        files = _at_url(text, storage_options) if is_url(text) else _at_path(text)
        if not files:
            raise EvalError(f"No files at {text!r}. {SOURCES}")
        found += files
    if not found:
        raise EvalError(f"The list of files is empty. {SOURCES}")
    return found


def _at_url(url: str, storage_options: StorageOptions) -> list[str]:
    # Polars refuses a folder whose files have several extensions, even if some are only markers.
    return _matches(url, f"{url}**/*" if url.endswith("/") else url, storage_options)


def _at_path(given: str) -> list[str]:
    path = Path(given).expanduser()
    full = path.absolute().as_posix()
    if path.is_file():
        return [full]
    if path.is_dir() or not glob.has_magic(str(path)):
        patterns = [f"{glob.escape(full)}/**/*"]
    else:  # A glob may match files or folders. The working directory is no part of the pattern.
        pattern = Path(glob.escape(os.getcwd()), path).as_posix()
        patterns = [pattern, f"{pattern}/**/*"]
    files = sorted({file for pattern in patterns for file in _matches(given, pattern, None)})
    first_names: dict[str, str] = {}
    for file in sorted(files, key=len):
        if (first := first_names.setdefault(os.path.realpath(file), file)) != file:
            raise EvalError(
                f"A link makes {first!r} and {file!r} the same file, so its rows would count "
                "twice. Remove the link, or pass a list of the files."
            )
    return files


def _matches(given: str, pattern: str, storage_options: StorageOptions) -> list[str]:
    """The files that match, without empty ones, and without hidden ones unless named."""
    # This is the listing behind `pl.scan_parquet`. No public function gives it without reading,
    # except `scan_external_reader`, which takes no storage options.
    from polars.io._expand_paths import _expand_paths

    try:
        files = _expand_paths(pattern, storage_options=storage_options).collect().to_series()
    except IO_ERRORS as error:
        fix = (
            "Check the URL and storage_options=."
            if is_url(pattern)
            else "Look for a folder that you may not read, or a link that leads nowhere."
        )
        raise EvalError(f"{given!r} cannot be listed ({reason(error)}). {fix}") from error
    parts = pattern.split("/")
    fixed = len(list(takewhile(lambda part: not glob.has_magic(part), parts)))
    named = list(filter(_is_hidden, parts[fixed:]))
    return [
        file
        for file in files
        if all(
            any(fnmatchcase(part, name) for name in named)
            for part in filter(_is_hidden, file.split("/")[fixed:])
        )
    ]


def _is_hidden(name: str) -> bool:
    """Whether this is a writer's marker, checksum or draft. `_key=value` is a hive partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def partitions(paths: Sequence[str]) -> list[dict[str, pl.Expr]]:
    """Each file's hive partition values. Types are inferred over all files, as Polars does."""
    found = [
        {
            unquote(key): unquote(value)
            for key, _, value in (folder.partition("=") for folder in path.split("/")[:-1])
            if value
        }
        for path in paths
    ]
    if not any(found):
        return [{} for _ in paths]
    texts = pl.DataFrame(found, infer_schema_length=None).write_csv().encode()
    typed = pl.read_csv(
        texts, try_parse_dates=True, infer_schema_length=None, null_values=HIVE_NULL
    )
    return [
        {column.name: pl.lit(column[index], column.dtype) for column in typed}
        for index in range(len(paths))
    ]


def scan(path: str, partition: dict[str, pl.Expr], storage_options: StorageOptions) -> pl.LazyFrame:
    """Scan one file, and add its hive partition columns, except those that the file has itself."""
    read = pl.scan_ipc if path.endswith((".arrow", ".ipc", ".feather")) else pl.scan_parquet
    with reading(path):
        rows = read(path, glob=False, hive_partitioning=False, storage_options=storage_options)
        own = rows.collect_schema()
    return rows.with_columns(
        value.alias(name) for name, value in partition.items() if name not in own
    )
