"""All draws in one long table for R's `mice::as.mids`: the table with its missing values, and then each draw."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from tabmend.core.files import stage_output
from tabmend.impute.completion import Completion
from tabmend.tables.frames import convert_to_source

KEY_COLUMNS = (".imp", ".id")


def iter_stacked_frames(frame: pd.DataFrame, draws: Iterable[Completion]) -> Iterator[pd.DataFrame]:
    """Yield `frame` with `.imp` 0, then each of `draws` with `.imp` from 1. `.id` numbers the rows from 1."""
    source = convert_to_source(frame)
    source.reject_existing_columns(KEY_COLUMNS)
    row_ids = np.arange(1, len(frame) + 1)

    def prepend_keys(draw_number: int, values: pd.DataFrame) -> pd.DataFrame:
        keys = pd.DataFrame(dict(zip(KEY_COLUMNS, (draw_number, row_ids), strict=True)))
        return pd.concat([keys, values], axis=1)

    for draw_number, draw in enumerate(draws, 1):
        if draw_number == 1:
            # A censored value such as `<0.05` is drawn too, so R must see it as missing.
            masked = {name: frame[name].mask(frame.index.isin(rows)) for name, rows in draw.changed_rows.items()}
            yield prepend_keys(0, pd.DataFrame({name: masked.get(name, frame[name]) for name in frame}).infer_objects())
        yield prepend_keys(draw_number, source.with_values(draw.changes).to_frame())


def write_stacked_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write `frames` in the default dialect of R's `read.csv`, whatever the dialect of the input."""
    with stage_output(path) as staged_path, staged_path.open("w", encoding="utf-8", newline="") as file:
        for index, frame in enumerate(frames):
            frame.to_csv(file, header=index == 0, index=False, na_rep="NA", lineterminator="\n")
