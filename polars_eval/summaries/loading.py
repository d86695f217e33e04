"""Reading many summary files as one, and rolling each up as it is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polars_eval.errors import EvalError
from polars_eval.inputs.models import without_model
from polars_eval.inputs.segments import By, named_keys
from polars_eval.kernel.threads import in_threads
from polars_eval.reduction.reduced import Reduced
from polars_eval.summaries import merging, storage
from polars_eval.summaries.contents import Contents, describe_keys
from polars_eval.summaries.listing import StorageOptions
from polars_eval.summaries.merging import Parts, Stored


def load(paths: Sequence[str], by: By, storage_options: StorageOptions) -> list[Parts]:
    """The parts of each model."""

    def read(path: str) -> tuple[str, list[Stored]]:
        stored = storage.read(path, storage_options)
        try:
            return path, stored if by is None else [_rolled_up(*each, by) for each in stored]
        except EvalError as error:
            raise EvalError(f"In {path!r}: {error}") from None

    files = in_threads(read, paths)
    total = [Parts(*each) for each in next(files)[1]]
    for path, stored in files:
        try:
            total = merging.added(total, stored)
        except EvalError as error:
            raise EvalError(
                f"{path!r} does not merge with the files before it, from {paths[0]!r} on: {error}"
            ) from None
    return total


def _rolled_up(contents: Contents, reduced: Reduced, by: By) -> Stored:
    names = list(contents.keys)
    stored = named_keys(reduced.segments, names)
    by = without_model(by, [contents.settings], stored.schema)
    keys = merging.resolve_by(by, stored)
    identities, broken = describe_keys(by, stored.schema)
    for name, key in keys.items():
        if key.meta.is_column_selection():
            identities[name] = contents.keys[name]
        elif key.meta.is_row_separable(schema=stored.schema):
            inputs = {root: contents.keys[root] for root in key.meta.root_names() or names}
            identities[name] = replace(identities[name], inputs=inputs)
        else:
            raise EvalError(
                f"The key {name!r} may look across segments, but read_summary(by=) sees one file "
                "at a time. Read by the keys that it uses, and pass it to the verb's by=."
            )
    rolled = merging.rolled_up_by(reduced, names, keys)
    return replace(contents, keys=identities), replace(rolled, broken=rolled.broken | broken)
