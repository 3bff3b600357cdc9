"""The date, time and duration formats of SPSS, Stata and SAS, which all store such values as numbers."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

_SECONDS_PER_DAY = 86_400
_SECONDS_PER_YEAR = 365 * _SECONDS_PER_DAY
_SPSS_EPOCH = np.datetime64("1582-10-14", "us")
_STATA_SAS_EPOCH = np.datetime64("1960-01-01", "us")
_DATETIME_RANGE = np.array(["0001-01-01", "9999-12-31T23:59:59"], "datetime64[us]")


@dataclass(frozen=True)
class TimeEncoding:
    """What the stored numbers mean in a column whose display format matches `format_pattern`."""

    format_pattern: str
    seconds_per_unit: float
    epoch: np.datetime64 | None = None  # None for a duration
    is_date: bool = False
    max_duration_years: int = 1000

    def can_decode(self, numbers: pd.Series) -> bool:
        seconds = numbers.dropna() * self.seconds_per_unit
        if self.epoch is None:
            return bool((seconds.abs() < self.max_duration_years * _SECONDS_PER_YEAR).all())
        return bool(seconds.between(*(_DATETIME_RANGE - self.epoch) / np.timedelta64(1, "s")).all())

    def decode_numbers(self, numbers: pd.Series) -> pd.Series:
        """Return datetimes, or seconds for a duration."""
        seconds = numbers.astype(float) * self.seconds_per_unit
        if self.epoch is None:
            return seconds.round(6)
        # A double resolves about 2 microseconds at 1e10 seconds, so round to 10 microseconds.
        return pd.Series(self.epoch + (np.round(seconds.to_numpy() * 1e5) * 10).astype("timedelta64[us]"))

    def encode_values(self, values: pd.Series) -> pd.Series:
        """Invert `decode_numbers`."""
        if self.epoch is None:
            return values.astype(float) / self.seconds_per_unit
        offsets = values.to_numpy("datetime64[us]") - self.epoch
        return pd.Series(offsets / np.timedelta64(round(self.seconds_per_unit * 1e6), "us"), index=values.index)


_SPSS_ENCODINGS = [
    TimeEncoding(r"[DM]?TIME", 1),
    TimeEncoding(r"[AEJS]?DATE", 1, _SPSS_EPOCH, is_date=True),
    TimeEncoding(r"DATETIME|YMDHMS", 1, _SPSS_EPOCH),
]
# A time-of-day format may also display a datetime; `max_duration_years` separates the two uses.
_STATA_ENCODINGS = [
    TimeEncoding(r"%-?t[cC][Hh]{2}[HhMmSsAaPp:._]*", 0.001, max_duration_years=1),
    TimeEncoding(r"%-?t?d.*", _SECONDS_PER_DAY, _STATA_SAS_EPOCH, is_date=True),
    TimeEncoding(r"%-?t[cC].*", 0.001, _STATA_SAS_EPOCH),
]
_SAS_ENCODINGS = [
    TimeEncoding(r"TOD|TIMEAMPM", 1, max_duration_years=1),
    TimeEncoding(r"TIME|HHMM|MMSS|HOUR|(IS|E|B)8601TM", 1),
    TimeEncoding(
        r"DATE|WEEKDAT[EX]|(MMDDYY|DDMMYY|YYMMDD)[BCDNPS]?|(IS|E|B)8601DA",
        _SECONDS_PER_DAY,
        _STATA_SAS_EPOCH,
        is_date=True,
    ),
    TimeEncoding(r"DATETIME|DTDATE|(DATE|MDY|TIME)AMPM|TOD|(IS|E|B)8601D[TN]", 1, _STATA_SAS_EPOCH),
]
_ENCODINGS = {
    "sav": _SPSS_ENCODINGS,
    "por": _SPSS_ENCODINGS,
    "dta": _STATA_ENCODINGS,
    "sas7bdat": _SAS_ENCODINGS,
    "xport": _SAS_ENCODINGS,
}


def find_time_encoding(file_format: str, display_format: str, numbers: pd.Series) -> TimeEncoding | None:
    """Return the first encoding that matches `display_format` and whose range includes all `numbers`."""
    for encoding in _ENCODINGS[file_format]:
        if re.fullmatch(rf"({encoding.format_pattern})[\d.]*", display_format) and encoding.can_decode(numbers):
            return encoding
    return None
