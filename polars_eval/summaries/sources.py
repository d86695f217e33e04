"""Finding files, and scanning one of a hive-partitioned set on its own."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list

PathName: TypeAlias = str | os.PathLike[str]

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def unreadable(path: Path, error: BaseException) -> EvalError:
    reason = str(error).strip().splitlines()[0]
    return EvalError(
        f"{str(path)!r} cannot be read ({reason}). Repair the file, or leave it out "
        "with a glob such as logs/**/*.parquet."
    )


def find(source: PathName | Iterable[PathName]) -> list[Path]:
    """The files of a path, a folder, a glob, or a list of those."""
    found: list[Path] = []
    for given in as_list(source):
        path = Path(given).expanduser()
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )
        files = [
            file for match in matches for file in (_inside(match) if match.is_dir() else [match])
        ]
        if not files:
            raise EvalError(f"No files at {os.fspath(given)!r}. Pass a file, a folder or a glob.")
        found += dict.fromkeys(files)  # `**` matches a folder and its files too
    if not found:
        raise EvalError("The list of files is empty. Pass a file, a folder or a glob.")
    return found


def _inside(folder: Path) -> list[Path]:
    """Data files, without the markers, checksums and drafts that writers leave beside them."""

    def is_data(file: Path) -> bool:
        parts = file.relative_to(folder).parts
        return file.is_file() and not any(p.startswith((".", "_")) and "=" not in p for p in parts)

    return sorted(
        filter(is_data, map(Path, glob.glob(f"{glob.escape(str(folder))}/**", recursive=True)))
    )


def partitions(paths: Sequence[Path]) -> list[dict[str, pl.Expr]]:
    """Each file's `key=value` folders, typed over all files: `7` beside `7b` is text."""
    found = [
        {
            unquote(key): unquote(value)
            for key, _, value in (p.partition("=") for p in path.parent.parts)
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


def scan(path: Path, partition: dict[str, pl.Expr]) -> pl.LazyFrame:
    """A column that the file has wins over a folder of that name, which may lie above the log."""
    read = pl.scan_ipc if path.suffix in (".arrow", ".ipc", ".feather") else pl.scan_parquet
    rows = read(path, glob=False, hive_partitioning=False)
    own = rows.collect_schema()
    return rows.with_columns(
        value.alias(name) for name, value in partition.items() if name not in own
    )
