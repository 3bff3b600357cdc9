"""Pairing columns of ingredient names with columns of amounts, by their headers and their empty cells."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabmend.tables.kinds import normalize_text
from tabmend.tables.layouts.slot_cells import EMPTY_LABEL, normalize_slot_labels

_UNITS = r"[mµμuk]?g|m?l|m?mol|phr|ppm|parts?"
_AMOUNT_WORD_PATTERN = re.compile(
    rf"%|{_UNITS}|pct|perc(ent(age)?)?|amounts?|amt|qty|quantity|(mol(ar|e)?|mass|wt|vol)?(ratio|frac(tion)?)|share"
    r"|conc(entration)?|content|dos(e|age)|load(ing)?|level|proportion|wt|weight|mass|vol(ume)?|w|v|molar|mole"
)
_STOP_WORD_PATTERN = re.compile(r"names?|types?|codes?|kind|id|no|of|in|per|used")
_DUPLICATE_SUFFIX_PATTERN = re.compile(r" \(\d+\)$|\.\d+$")  # readers append it to duplicate headers
_MAX_CODE_COUNT = 60
_MAX_PAIR_DISTANCE = 3  # in columns
_MIN_CONFIDENT_SCORE = 2


class ParsedHeader(NamedTuple):
    """The words of a header. "Filler 2 (mg)" has the subject "filler", the amount word "mg" and the number "2"."""

    subject: tuple[str, ...]
    amount_words: frozenset[str]
    numbers: tuple[str, ...]

    @classmethod
    def from_name(cls, name: str) -> ParsedHeader:
        name = _DUPLICATE_SUFFIX_PATTERN.sub("", name)
        name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)  # Split camel case.
        words = re.findall(r"[^\W\d_]+|%|\d+", normalize_text(name))
        amount_words = frozenset(filter(_AMOUNT_WORD_PATTERN.fullmatch, words))
        subject = dict.fromkeys(
            word for word in words if not (word in amount_words or word.isdigit() or _STOP_WORD_PATTERN.fullmatch(word))
        )
        return cls(subject=tuple(subject), amount_words=amount_words, numbers=tuple(filter(str.isdigit, words)))


class SlotPair(NamedTuple):
    name_column: str
    amount_column: str
    score: int = 0  # the number of criteria of `_score_pair` that it meets
    has_empty_slots: bool = False  # whether the two columns are empty in the same rows

    @property
    def is_confident(self) -> bool:
        return self.score >= _MIN_CONFIDENT_SCORE


def find_slot_pairs(sample: pd.DataFrame, amounts: dict[str, np.ndarray]) -> list[SlotPair]:
    """Return candidate slots in table order. All names precede their amounts or all follow, whichever scores higher."""
    column_names = list(sample.columns)

    def score_pairing(pairs: list[SlotPair]) -> tuple[int, int]:
        return sum(pair.score for pair in pairs if pair.is_confident), len(pairs)

    forward_pairs = _pair_columns(sample, column_names, amounts)
    backward_pairs = _pair_columns(sample, column_names[::-1], amounts)
    pairs = max(forward_pairs, backward_pairs, key=score_pairing)
    return sorted(pairs, key=lambda pair: column_names.index(pair.amount_column))


def _pair_columns(sample: pd.DataFrame, column_names: list[str], amounts: dict[str, np.ndarray]) -> list[SlotPair]:
    """Pair each amount column with the best earlier one of `column_names` that is nearby or has a matching header."""
    headers = {name: ParsedHeader.from_name(name) for name in column_names}
    header_counts = Counter(
        (header.subject, header.amount_words) for name, header in headers.items() if name in amounts
    )
    columns_by_subject = defaultdict[tuple[tuple[str, ...], tuple[str, ...]], list[str]](list)
    columns_by_numbers = defaultdict[tuple[str, ...], list[str]](list)
    pairs = []
    paired_columns = set[str]()
    for position, amount_column in enumerate(column_names):
        header = headers[amount_column]
        same_subject_columns = columns_by_subject[header.subject, header.numbers]
        same_number_columns = columns_by_numbers[header.numbers]
        if amount_column in amounts and not (amounts[amount_column] < 0).mean() > 0.05:
            preceding = column_names[max(position - _MAX_PAIR_DISTANCE, 0) : position][::-1]
            # A text column, such as a supplier, may lie between a name and its amount. A numeric column may not.
            max_distance = next((index + 1 for index, name in enumerate(preceding) if name in amounts), len(preceding))
            subject_matches = same_subject_columns[:1] if header.subject else []
            # Name 1, Name 2, Amount 1, Amount 2 are paired by number.
            number_matches = same_number_columns[:1] if header.numbers and not header.subject else []
            candidates = (
                _score_pair(
                    SlotPair(name, amount_column),
                    sample,
                    headers,
                    amounts,
                    is_header_repeated=header_counts[header.subject, header.amount_words] > 1,
                    is_aligned=name in preceding[:1] or name in number_matches,
                )
                for name in dict.fromkeys([*subject_matches, *number_matches, *preceding[:max_distance]])
                if name not in paired_columns
            )
            if best_pair := max(filter(None, candidates), key=lambda pair: pair.score, default=None):
                pairs.append(best_pair)
                paired_columns |= {best_pair.name_column, amount_column}
        same_subject_columns.append(amount_column)
        same_number_columns.append(amount_column)
    return pairs


def _score_pair(
    pair: SlotPair,
    sample: pd.DataFrame,
    headers: dict[str, ParsedHeader],
    amounts: dict[str, np.ndarray],
    is_header_repeated: bool,
    is_aligned: bool,
) -> SlotPair | None:
    """Return `pair` with its score, or None if it cannot be a slot. `is_aligned` means adjacent or equally numbered.

    There are four criteria: the amount's header has an amount word; the headers match; the columns are empty in the
    same rows; and the name's header has the same subject and the word "name". Without the first two the score is 0.
    """
    name_header = headers[pair.name_column]
    amount_header = headers[pair.amount_column]
    values = amounts[pair.amount_column]
    has_amount_word = bool(amount_header.amount_words)
    has_same_subject = bool(amount_header.subject) and set(amount_header.subject) <= set(name_header.subject)
    # "Amount", "Amount (2)" and so on match whichever column precedes them.
    is_generic_match = is_header_repeated and is_aligned and amount_header.numbers == name_header.numbers
    headers_match = has_same_subject or is_generic_match
    if pair.name_column in amounts:
        has_code_header = not name_header.amount_words and has_amount_word and headers_match
        if not has_code_header or not _is_code_column(amounts[pair.name_column], values):
            return None
    elif sample[pair.name_column].dtype.kind != "O" or not (is_aligned or has_same_subject):
        return None
    lacks_name = normalize_slot_labels(sample[pair.name_column]) == EMPTY_LABEL
    has_amount = values > 0
    if lacks_name.all() or (lacks_name & has_amount).sum() > 0.2 * has_amount.sum():
        return None
    # A header with an unrelated subject, such as "Lactose %", names its ingredient itself.
    if amount_header.subject and has_amount_word and set(amount_header.subject).isdisjoint(name_header.subject):
        return None
    empty_count = (lacks_name & ~has_amount).sum()
    has_empty_slots = bool(empty_count >= max(0.5 * (~has_amount).sum(), 0.8 * lacks_name.sum(), 1))
    has_name_word = has_same_subject and "name" in normalize_text(pair.name_column)
    score = has_amount_word + headers_match + has_empty_slots + has_name_word
    return pair._replace(score=score if has_amount_word or headers_match else 0, has_empty_slots=has_empty_slots)


def _is_code_column(codes: np.ndarray, amounts: np.ndarray) -> bool:
    """Return whether `codes` are a few repeated integers. Unlike a count, a code is not correlated with `amounts`."""
    used_codes = codes[codes > 0]
    if (codes < 0).any() or (used_codes != np.round(used_codes)).any():
        return False
    if len(np.unique(used_codes)) > min(_MAX_CODE_COUNT, len(codes) / 2):
        return False
    is_used = (codes > 0) & (amounts > 0)
    ranks = pd.DataFrame({"code": codes[is_used], "amount": amounts[is_used]}).rank()
    return bool(ranks.nunique().min() < 2 or ranks["code"].nunique() < 4 or ranks.corr().iloc[0, 1] < 0.8)
