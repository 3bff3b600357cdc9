"""Detecting, parsing and formatting the date formats of a text column."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

ISO_DATE_FORMAT = "ISO8601"  # year first; the time and the fraction of a second are optional in each cell
_FORMAT_SEPARATOR = "|"  # joins the strftime formats of a column whose cells differ only in the format of the time
_DAY_FIRST_FORMATS = [f"%d{separator}%m{separator}{year}" for separator in "/.-" for year in ("%Y", "%y")]
_MONTH_FIRST_FORMATS = [f"%m{separator}%d{separator}{year}" for separator in "/.-" for year in ("%Y", "%y")]
_MONTH_NAME_TEMPLATES = ["%d {} %Y", "%d-{}-%Y", "%d-{}-%y", "%d{}%Y", "{} %d, %Y", "{} %d %Y"]
_UNAMBIGUOUS_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"] + [
    template.format(month) for template in _MONTH_NAME_TEMPLATES for month in ("%b", "%B")
]
_TIME_FORMATS = ["", " %H:%M", " %I:%M %p", " %I:%M:%S %p"] + [
    f"{prefix}%H:%M:%S{fraction}{zone}" for prefix in " T" for fraction in ("", ".%f") for zone in ("", "%z")
]
_DATE_LIKE_PATTERN = re.compile(
    r"\d{1,4}([-/. ]?)(?:(?<=\D)\d{1,2}|[A-Za-z]{3,9})\1\d{2,4}\b|\d{4}[-/.]\d{1,2}[-/.]\d|[A-Za-z]{3,9} \d"
)
_IMPLAUSIBLE_YEAR_PATTERN = re.compile(r"-\d+|[3-9]\d{3}")  # ISO 8601 would accept the sentinels -999 and 9999
_MAX_SAMPLE_SIZE = 30


def parse_dates(texts: Sequence[str], date_format: str) -> pd.DatetimeIndex:
    """Parse `texts`, with NaT where `date_format` does not match. Times with a UTC offset are converted to UTC."""
    if date_format == ISO_DATE_FORMAT:
        texts = ["" if _IMPLAUSIBLE_YEAR_PATTERN.fullmatch(text) else text for text in texts]
    dates, *alternatives = (
        pd.to_datetime(list(texts), format=strftime_format, errors="coerce", utc=True)
        for strftime_format in date_format.split(_FORMAT_SEPARATOR)
    )
    for alternative in alternatives:
        merged = np.where(dates.isna(), alternative.tz_convert(None), dates.tz_convert(None))
        dates = pd.DatetimeIndex(merged, tz="UTC")
    return dates.tz_localize(None).as_unit("ns" if dates.nanosecond.max() > 0 else "us")


def format_dates(dates: pd.DatetimeIndex, date_format: str) -> list[str]:
    """Invert `parse_dates`, with "" for NaT. The ISO format preserves every digit and the time zone."""
    if date_format == ISO_DATE_FORMAT:
        return np.where(dates.isna(), "", dates.astype(str)).tolist()
    formats = date_format.split(_FORMAT_SEPARATOR)  # from the shortest to the longest
    zoned_dates = dates.tz_localize("UTC") if dates.tz is None else dates
    has_time = zoned_dates != zoned_dates.normalize()
    return zoned_dates.strftime(formats[-1]).where(has_time, zoned_dates.strftime(formats[0])).fillna("").tolist()


def detect_date_formats(texts: Sequence[str], date_order: str | None) -> list[str]:
    """Return the formats that parse the most `texts`, and over half of them: two if day and month are ambiguous.

    `date_order` is "dmy", "mdy", or None for either.
    """
    date_like_texts = [text for text in texts if _DATE_LIKE_PATTERN.match(text)]
    if len(date_like_texts) <= len(texts) / 2:
        return []
    candidates = _list_candidate_formats(date_like_texts, date_order)
    dates_by_format = {date_format: parse_dates(texts, date_format) for date_format in candidates}
    parsed_counts = {date_format: dates.notna().sum() for date_format, dates in dates_by_format.items()}
    max_count = max(parsed_counts.values(), default=0)
    if max_count <= len(texts) / 2:
        return []
    best, *ties = (date_format for date_format, count in parsed_counts.items() if count == max_count)
    return [best, *(tie for tie in ties if not dates_by_format[tie].equals(dates_by_format[best]))]


def _list_candidate_formats(texts: list[str], date_order: str | None) -> list[str]:
    """Return the formats that parse at least one text of a small sample."""
    day_formats = list(_UNAMBIGUOUS_FORMATS)
    if date_order != "mdy":
        day_formats += _DAY_FIRST_FORMATS
    if date_order != "dmy":
        day_formats += _MONTH_FIRST_FORMATS
    time_formats = [""]
    sample = texts[:: max(len(texts) // 5, 1)]
    if any(":" in text for text in texts):
        time_formats = _TIME_FORMATS
        text_by_time_shape = {re.sub(r"\d", "", text[text.find(":") :]) if ":" in text else "": text for text in texts}
        sample += text_by_time_shape.values()
    sample = sample[:_MAX_SAMPLE_SIZE]
    candidates = []
    for day_format in day_formats:
        formats = [day_format + time_format for time_format in time_formats]
        if matching := [date_format for date_format in formats if parse_dates(sample, date_format).notna().any()]:
            candidates.append(_FORMAT_SEPARATOR.join(matching))
    if any(candidate.startswith("%Y-") for candidate in candidates):
        candidates.append(ISO_DATE_FORMAT)
    return candidates
