"""The summary file: Parquet with a row a segment, and a List of Structs for each table of cells.

A summary of several models has the tables of each, and its header lists theirs under `models`.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.segments import named_keys, staged_key, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.reduction import cells
from polars_eval.reduction.reduced import Reduced
from polars_eval.state.columns import CELLS, ROWS, SEGMENT, UNSCORED, N, keys_of
from polars_eval.state.needs import Needs
from polars_eval.summaries import identity, listing, measures
from polars_eval.summaries.contents import COMPUTED_KEY, LOST_UNLABELLED, Contents
from polars_eval.summaries.identity import Identity
from polars_eval.summaries.listing import StorageOptions
from polars_eval.summaries.merging import Stored
from polars_eval.writing import PathName, is_url, replacing

FORMAT = 2
METADATA_KEY = "polars_eval"
TABLE = "polars_eval:"
_FIELDS = {"scored": "score_classes", "scored_by_name": "classes_from_names"}
"""The settings whose names in the header differ from those in `Settings`."""


def write(path: PathName, models: Sequence[Stored], storage_options: StorageOptions) -> None:
    """The models' segments must be in the same order."""
    lists = []
    for index, (contents, reduced) in enumerate(models):
        for name, own in reduced.tables.items():
            own = own.sort(keys_of(own))
            column = cells.as_lists(own.drop(SEGMENT), own[SEGMENT].to_numpy(), reduced.size)
            lists.append(column.alias(_prefix(contents.settings, index) + name))
    contents, reduced = models[0]
    table = with_keys(named_keys(reduced.segments, list(contents.keys)), pl.DataFrame(lists))
    headers = [_header_of(*each) for each in models]
    several = contents.settings.model is not None
    header = {"format": FORMAT, **({"models": headers} if several else headers[0])}
    metadata = {METADATA_KEY: json.dumps(_with_infinities_spelt(header), allow_nan=False)}
    if not is_url(path):
        with replacing(path) as file:
            table.write_parquet(file, metadata=metadata)
        return
    try:  # An object store shows an object only once its upload is complete.
        table.write_parquet(os.fspath(path), metadata=metadata, storage_options=storage_options)
    except listing.IO_ERRORS as error:
        raise EvalError(
            f"{os.fspath(path)!r} cannot be written ({listing.reason(error)}). "
            "Check the URL and storage_options=."
        ) from error


def _prefix(settings: Settings, index: int) -> str:
    """How the names of the columns that hold a model's tables start."""
    return TABLE if settings.model is None else f"{TABLE}model {index}:"


def _header_of(contents: Contents, reduced: Reduced) -> dict[str, Any]:
    fields, stored = asdict(contents), {field: name for name, field in _FIELDS.items()}
    for name in "model", "empty":
        if fields["settings"][name] is None:
            del fields["settings"][name]
    if reduced.id_sample is not None:
        fields["id_sample"] = reduced.id_sample
    return {
        **fields,
        "settings": {stored.get(name, name): v for name, v in fields["settings"].items()},
        "keys": list(contents.keys),
        "key_identities": fields["keys"],
        "measures": measures.held(reduced.tables),
        "broken": reduced.broken,
    }


def read(path: str, storage_options: StorageOptions) -> list[Stored]:
    with listing.reading(path, KeyError, TypeError, AttributeError, JSONDecodeError):
        # A rewrite must not pair one header with other rows. A local file is read only once.
        # Polars fetches an object's header and rows apart, so the header is compared afterwards.
        source = path if is_url(path) else Path(path).read_bytes()
        metadata = pl.read_parquet_metadata(source, storage_options=storage_options)
        header = _header(path, metadata)
        table = pl.read_parquet(
            source, glob=False, hive_partitioning=False, storage_options=storage_options
        )
        if pl.read_parquet_metadata(source, storage_options=storage_options) != metadata:
            raise EvalError(f"{path!r} was rewritten while it was being read. Read it again.")
        models = []
        for index, own in enumerate(header.get("models") or [{}]):
            contents = _contents(header | own)
            models.append((contents, _reduced(header | own, contents.settings, index, table)))
        return models


def _header(path: str, metadata: dict[str, str]) -> dict[str, Any]:
    if METADATA_KEY not in metadata:
        raise EvalError(
            f"{path!r} is not a summary. Write one with task.summarize().write(path), "
            "or read prediction logs with pe.summarize_files."
        )
    header: dict[str, Any] = json.loads(metadata[METADATA_KEY], object_hook=_infinity_or_object)
    if header["format"] not in range(1, FORMAT + 1):
        raise EvalError(
            f"{path!r} has summary format version {header['format']}, and this release "
            f"reads up to version {FORMAT}. Upgrade polars_eval."
        )
    return header


def _contents(header: dict[str, Any]) -> Contents:
    settings = Settings(**{_FIELDS.get(name, name): v for name, v in header["settings"].items()})
    if header["format"] == 1:
        columns = {r: identity.of_version_1_column(name) for r, name in settings.names.items()}
        keys = {
            name: identity.of_version_1_key(name, COMPUTED_KEY + name in header["broken"])
            for name in header["keys"]
        }
    else:
        columns = {role: Identity.from_json(each) for role, each in header["columns"].items()}
        keys = {name: Identity.from_json(header["key_identities"][name]) for name in header["keys"]}
    return Contents(settings, columns, keys, header["thresholds"], header["score_bins"])


def _reduced(
    header: dict[str, Any], settings: Settings, model: int, table: pl.DataFrame
) -> Reduced:
    keys = header["keys"]
    segments = pl.DataFrame([table[key].alias(staged_key(index)) for index, key in enumerate(keys)])
    prefix = _prefix(settings, model)
    own = [name for name in table.columns[len(keys) :] if name.startswith(prefix)]
    tables = {name.removeprefix(prefix): _cells(table[name]) for name in own}
    listed = measures.held(tables) if header["format"] == 1 else header["measures"]
    tables = {
        name: measures.mergeable(tables[name].select(*keys_of(tables[name]), *names))
        for name, names in listed.items()
    }
    # A file that lacks the measures that every result needs is damaged, and fails here.
    tables[CELLS].select(measures.wanted(settings, Needs())[CELLS])
    broken, counts = header["broken"], tables[CELLS]
    if header["format"] == 1 and (counts[ROWS] - counts[N] - counts[UNSCORED]).sum():
        broken[LOST_UNLABELLED] = (
            "This summary holds a version 1 file, which left its unlabelled rows out of "
            "selection_rate, so a change in that could be false. Summarize those rows again."
        )
    return Reduced(segments, tables, broken=broken, id_sample=header.get("id_sample"))


def _cells(lists: pl.Series) -> pl.DataFrame:
    segment = np.repeat(np.arange(len(lists)), lists.list.len().cast(pl.Int64).to_numpy())
    table = lists.explode(empty_as_null=False).struct.unnest()
    return table.insert_column(0, pl.Series(SEGMENT, segment))


def _with_infinities_spelt(value: Any) -> Any:
    """JSON has no infinite numbers, so they are stored as {"float": "inf"} or {"float": "-inf"}."""
    if isinstance(value, dict):
        return {name: _with_infinities_spelt(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_infinities_spelt(item) for item in value]
    return {"float": str(float(value))} if isinstance(value, float) and math.isinf(value) else value


def _infinity_or_object(value: dict[str, Any]) -> Any:
    return float(value["float"]) if value in ({"float": "inf"}, {"float": "-inf"}) else value
