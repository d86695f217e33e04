"""The classes of a multiclass task: which there are, their order, and their score columns."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.caching import cached_property
from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs import labels
from polars_eval.inputs.dtypes import is_number, is_text
from polars_eval.inputs.labels import Seen
from polars_eval.inputs.spec import Settings


class Classes:
    """The classes as far as the arguments and the type of `actual` define them, without data."""

    def __init__(
        self, settings: Settings, dtype: pl.DataType, predicted_dtype: pl.DataType | None = None
    ) -> None:
        if dtype == pl.Null and predicted_dtype is not None and "predicted" in settings.names:
            dtype = pl.String() if is_text(predicted_dtype) else predicted_dtype
        self.settings, self.dtype, self.predicted_dtype = settings, dtype, predicted_dtype
        self.declared: pl.Series | None = None
        self.source = "classes="
        if settings.classes is not None:
            self.declared = labels.label_series(settings.classes)
        elif isinstance(dtype, pl.Enum):
            self.declared, self.source = (
                dtype.categories,
                f"the Enum of {settings.names['actual']!r}",
            )

    @cached_property
    def score_classes(self) -> pl.Series | None:
        """The class of each score column."""
        if self.settings.score_classes is None:
            return None
        scored = labels.label_series(self.settings.score_classes)
        if not (self.settings.classes_from_names and is_number(self.dtype)):
            return scored
        names = scored.str.to_lowercase().replace({"false": "0", "true": "1"})
        numbers = names.cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            return numbers
        if self.dtype.is_float():  # pandas stores text labels that are all missing as NaN.
            return scored
        raise self._unmatched_names()

    def _unmatched_names(self) -> EvalError:
        return EvalError(
            f"{self.settings.names['actual']!r} holds numbers, but the score columns "
            f"{listing(self.settings.score_classes or ())} are not named after them. Pass "
            "classes=[...] in the columns' order, or a mapping, as in scores={0: column, ...}."
        )

    @property
    def known(self) -> pl.Series | None:
        """The classes in order, or None if they have to be found in the data."""
        return self.score_classes if self.declared is None else self.declared

    @cached_property
    def score_places(self) -> list[int]:
        """For each score column, the position of its class in class order."""
        if self.score_classes is None or self.known is None:
            return []
        places = locate(self.score_classes, self.known)
        if (places < 0).any():
            raise EvalError(
                f"scores= has columns for {listing(self.score_classes.filter(places < 0))}, "
                f"not among {self.source} ({listing(self.known)}). Pass classes=[...] with every "
                "class, or a mapping, as in scores={class: column, ...}."
            )
        return [int(place) for place in places]

    def check(self, seen: Seen) -> None:
        """Raise unless the labels that were seen are consistent and are all known classes."""
        labels.check_kinds(seen)
        scored, actual = self.score_classes, seen[self.settings.names["actual"]]
        is_unmatched = scored is not None and _text_and_numbers(scored.dtype, actual.dtype)
        if is_unmatched and self.settings.classes_from_names and len(actual):
            raise self._unmatched_names()
        if self.settings.classes is None:
            labels.check_whole(
                seen, "Pass scores as scores=..., or list the labels in classes=[...]."
            )
        if self.declared is not None:
            fix = "Pass classes=[...] with every label, or filter those rows out."
            labels.check_classes(seen, self.declared, self.source, fix)
        else:
            labels.check_spelling(labels.union(list(seen.values())), list(seen))
        if self.score_classes is not None:
            fix = (
                "Say which class each column is for, with classes=[...] in the columns' order or "
                "with scores={class: column, ...}, and give every label a column."
            )
            labels.check_classes(seen, self.score_classes, "the classes with a score column", fix)

    def ordered(self, seen: Seen) -> pl.Series:
        return labels.union(list(seen.values())) if self.known is None else self.known

    def in_result_type(self, classes: pl.Series) -> pl.Series:
        """`classes` as results show them: in the type of `actual`."""
        if self.dtype == pl.Null:
            return classes
        source = self.predicted_dtype if self.known is None else self.known.dtype
        if source is not None and _text_and_numbers(self.dtype, source):
            # These pass `check` only if one side has no label yet, and then its type means nothing.
            return classes.cast(pl.String)
        has_own_categories = isinstance(self.dtype, pl.Categorical) and not (
            self.dtype.categories.is_global()
        )
        if has_own_categories and (self.known is not None or self.predicted_dtype != self.dtype):
            # A class may be new to the user's Categories, and a cast would add it to them.
            return classes.cast(pl.String)
        shown = labels.in_dtype(classes, self.dtype)
        if shown.has_nulls():
            name = self.settings.names["actual"]
            wider = "String" if is_text(classes.dtype) else "Float64"
            raise EvalError(
                f"The classes {listing(classes.filter(shown.is_null()))} are not values of "
                f"{self.dtype}, the type of {name!r}. Use {as_code(name)}.cast(pl.{wider})."
            )
        return shown

    def positions(self, classes: pl.Series) -> NDArray[np.float64]:
        """Each class's value on the ordinal scale that weighted kappa measures distances on."""
        if self.declared is not None or classes.is_empty():
            return np.arange(len(classes), dtype=np.float64)
        if is_text(classes.dtype):
            raise EvalError(
                f"Ordinal kappa needs the order of the labels of {self.settings.names['actual']!r} "
                f"({listing(classes)}). Pass classes=[...] from lowest to highest, or use an Enum."
            )
        return classes.cast(pl.Float64).to_numpy()


def _text_and_numbers(*dtypes: pl.DataType) -> bool:
    return any(map(is_text, dtypes)) and any(map(is_number, dtypes))


def locate(values: pl.Series, classes: pl.Series) -> NDArray[np.int32]:
    """Each value's index in `classes`, or -1."""
    place = labels.position(pl.col("label"), values.dtype, classes).fill_null(-1)
    return values.to_frame("label").select(place).to_series().to_numpy()
