"""Writing a local file so that a failure leaves the earlier one whole, and telling URLs apart."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from polars_eval.errors import EvalError

PathName: TypeAlias = str | os.PathLike[str]


def is_url(path: PathName) -> bool:
    """Whether `path` starts with a scheme, such as `s3://`. One letter is a Windows drive."""
    text = os.fspath(path)
    scheme = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+):([/\\]+)", text)
    if scheme and len(scheme[2]) == 1:
        raise EvalError(
            f"{text!r} looks like a URL that lost a slash, as happens inside a pathlib.Path. "
            f'Pass it as a str that starts with "{scheme[1]}://".'
        )
    return scheme is not None


@contextmanager
def replacing(path: PathName) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` once the block ends without an error.

    Missing folders are made. An earlier file keeps its mode, and a link keeps pointing to it.
    """
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # A rename would remove a pipe or a device.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name is hidden, so that no reader of the folder picks up what a crash leaves behind.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
