"""The summary file: Parquet with a row a segment, and a List of Structs for each table of cells."""

from __future__ import annotations

import json
import os
import uuid
from dataclasses import asdict
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.segments import KEY, named_keys, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.state import cells
from polars_eval.state.cells import SEGMENT
from polars_eval.state.reducing import Reduced
from polars_eval.summaries.contents import Contents
from polars_eval.summaries.sources import PathName, unreadable

FORMAT = 1
METADATA_KEY = "polars_eval"
TABLE = "polars_eval:"


def write(path: PathName, contents: Contents, keys: list[str], reduced: Reduced) -> None:
    ordered = {name: table.sort(cells.keys_of(table)) for name, table in reduced.tables.items()}
    lists = [
        cells.as_lists(table.drop(SEGMENT), table[SEGMENT].to_numpy(), reduced.size).alias(
            TABLE + name
        )
        for name, table in ordered.items()
    ]
    table = with_keys(named_keys(reduced.segments, keys), pl.DataFrame(lists))
    header = {"format": FORMAT, "keys": keys, **asdict(contents), "broken": reduced.broken}
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Hidden, and not named *.parquet, so that no reader picks up what a crash leaves.
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            table.write_parquet(file, metadata={METADATA_KEY: json.dumps(header)})
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[Contents, list[str], Reduced]:
    try:
        data = path.read_bytes()  # once, so that a rewrite can't pair one header with other rows
        return _summary(_header(path, pl.read_parquet_metadata(data)), pl.read_parquet(data))
    except (OSError, KeyError, TypeError, JSONDecodeError, pl.exceptions.PolarsError) as error:
        raise unreadable(path, error) from error


def _summary(header: dict[str, Any], table: pl.DataFrame) -> tuple[Contents, list[str], Reduced]:
    keys, settings = header["keys"], Settings(**header["settings"])
    contents = Contents(settings, header["thresholds"], header["score_bins"], header["metrics"])
    segments = pl.DataFrame([table[key].alias(f"{KEY}{index}") for index, key in enumerate(keys)])
    tables = {name.removeprefix(TABLE): _cells(table[name]) for name in table.columns[len(keys) :]}
    return contents, keys, Reduced(segments, tables, broken=header["broken"])


def _header(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if METADATA_KEY not in metadata:
        raise EvalError(
            f"{str(path)!r} is not a summary. Write one with task.summarize().write(path), "
            "or read prediction logs with pe.summarize_files."
        )
    header: dict[str, Any] = json.loads(metadata[METADATA_KEY])
    if header["format"] != FORMAT:
        raise EvalError(
            f"{str(path)!r} has summary format version {header['format']}, and this release "
            f"reads version {FORMAT}. Upgrade polars_eval."
        )
    return header


def _cells(lists: pl.Series) -> pl.DataFrame:
    segment = np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())
    table = lists.explode(empty_as_null=False).struct.unnest()
    return table.insert_column(0, pl.Series(SEGMENT, segment))
