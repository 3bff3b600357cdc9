"""Detection of headings, comments, footnotes and repeated headers. Each `find_` function returns a row mask.

Missing cells are no evidence: a row is a remark only if its text also has a form that the records do not have.
"""

import re

import numpy as np
import pyarrow.compute as pc

from tabmend.tables.io.detection.rows import (
    find_most_common_stem,
    get_series_stem,
    is_number,
    is_numeric_column,
    is_record_label,
    is_word,
)
from tabmend.tables.io.detection.summary_labels import parse_label
from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

_FOOTNOTE_PATTERN = re.compile(
    r"[*†‡#]+( \S+ |\S+ \S+ \S|[^\W\d]+ [^\W\d]{2})|```|(?i:notes?|sources?|abbreviations?|legend) ?:"
)
_COMMENT_PATTERN = r"^ *(#+ +\pL|#+\pL{2,} |// *\pL|(?i:notes?|comments?|remarks?|nb) ?:)"
_SECTION_PATTERN = re.compile(
    r"(series|section|group|part|phase|stage|set|block|cohort|table)\b.{0,30}|.*:|[-=*]{2,}.*"
)
_PHRASE_PATTERN = re.compile(r"(?=.*[aeiouyà-\uffff])[^\W\d_]{2,}([ \-/&,.()%]+\w*)*")
_SAMPLE_SIZE = 200  # records that a row is compared with
_MIN_NUMBERED_FRACTION = 0.8
_MIN_PROSE_WORDS = 4
_MAX_PHRASE_LENGTH = 60  # bounds the backtracking of _PHRASE_PATTERN
_MAX_SECTIONS = 100  # with more, empty rows are only spacing between records


def find_blank_rows(source: SourceTable, names: list[str]) -> np.ndarray:
    """Find the rows that are blank in all columns of `names`."""
    is_blank = np.ones(len(source), dtype=bool)
    for name in names:
        if is_blank.any():
            is_blank &= source.columns[name].get_blank_mask()
    return is_blank


def find_detached_notes(source: SourceTable) -> np.ndarray:
    """Find legends and reference lists: runs of rows below an empty row, with a few cells of prose and no number."""
    is_note = np.zeros(len(source), dtype=bool)
    starts = np.flatnonzero(np.isin(source.line_numbers - 1, source.skipped_lines.get("empty row", ())))
    starts = starts[starts > 0]
    if len(starts) > _MAX_SECTIONS:
        return is_note
    for start, end in zip(starts, [*starts[1:], len(source)], strict=False):
        rows = (_get_row(source, index) for index in range(start, end))
        if all(_may_be_note(row, source, int(start)) for row in rows):
            has_prose = any(any(map(_is_prose, _get_row(source, index))) for index in range(start, end))
            is_note[start:end] = has_prose and any(map(is_number, _get_row(source, 0)))
    return is_note


def _may_be_note(row: list[str], source: SourceTable, start: int) -> bool:
    """Return whether `row` has only a few words, and a label that is not in the series of the rows before `start`."""
    cells = list(filter(None, row))
    if 2 * len(cells) > len(row) or not all(map(is_word, cells)):
        return False
    if _is_prose(row[0]):
        return True
    earlier_rows = source.select_rows(slice(max(start - _SAMPLE_SIZE, 0), start))
    return not is_record_label(row[0], earlier_rows.get_stripped_texts(source.column_names[0]).tolist())


def ends_with_footnote(source: SourceTable) -> bool:
    """Return whether the last row has one cell, which is detached prose or has a marker that no record has."""
    if len(source.columns) <= 2:
        return False
    last_cells = (
        (name, cells.select_rows(slice(-1, None)).to_texts()[0].strip()) for name, cells in source.columns.items()
    )
    nonblank_cells = ((name, text) for name, text in last_cells if text)
    name, text = next(nonblank_cells, ("", ""))
    is_detached = _follows_empty_row(source, -1) and _is_prose(text)
    if not (is_detached or _FOOTNOTE_PATTERN.match(text)) or next(nonblank_cells, None):
        return False
    has_values = ~find_blank_rows(source, [other_name for other_name in source.column_names if other_name != name])
    record_texts = source.columns[name].to_texts()[has_values]
    return is_detached or not any(_FOOTNOTE_PATTERN.match(record_text.strip()) for record_text in record_texts)


def find_comments(source: SourceTable, first_column: TextCells) -> np.ndarray:
    """Find the rows that start with a comment marker and contain no number, unless records start with one too."""
    is_marked = pc.match_substring_regex(first_column.strings, _COMMENT_PATTERN).to_numpy(zero_copy_only=False)
    is_comment = np.zeros(len(source), dtype=bool)
    if not 0 < 2 * is_marked.sum() <= len(source):
        return is_comment
    records = _get_rows(source.select_rows(np.flatnonzero(~is_marked)[:_SAMPLE_SIZE]))
    numeric_columns = [index for index in range(1, len(source.columns)) if is_numeric_column(records, index)]
    marked_rows = _get_rows(source.select_rows(is_marked))
    record_markers = {row[0][0] for row in marked_rows if any(map(is_number, row))}
    for index, row in zip(np.flatnonzero(is_marked), marked_rows, strict=True):
        has_misplaced_word = any(is_word(row[column]) for column in numeric_columns)
        is_single_cell = not any(row[1:]) and (row[0][0] not in record_markers or _is_prose(row[0]))
        is_comment[index] = is_single_cell or (has_misplaced_word and not any(map(is_number, row)))
    return is_comment


def find_repeated_headers(source: SourceTable) -> np.ndarray:
    """Find the rows that repeat the column names, as above each group or where files were concatenated."""
    is_header = np.ones(len(source), dtype=bool)
    first_index = 1 if len(source.columns) > 2 else 0  # the first cell may name the group
    for name, cells in list(source.columns.items())[first_index:]:
        if not isinstance(cells, TextCells) or cells.bare_numbers is not None or not is_word(name):
            return np.zeros(len(source), dtype=bool)
        if is_header.any():
            is_equal = pc.equal(pc.utf8_trim_whitespace(cells.strings), source.original_headers.get(name, name).strip())
            is_header &= is_equal.to_numpy(zero_copy_only=False)
    return is_header


def find_headings(source: SourceTable) -> np.ndarray:
    """Find the rows above a record that have only a first cell, which cannot be the label of a record."""
    is_single_cell = find_blank_rows(source, source.column_names[1:])
    is_heading = np.zeros(len(source), dtype=bool)
    if not is_single_cell.any() or is_single_cell.all():
        return is_heading
    labels = source.get_stripped_texts(source.column_names[0])
    record_labels = set(labels[~is_single_cell])
    sample_labels = [label for label in labels[~is_single_cell][:_SAMPLE_SIZE] if label]
    while sample_labels and parse_label(sample_labels[-1]):  # a footer of summaries is not part of the series
        sample_labels.pop()
    stem, stem_count = find_most_common_stem(sample_labels)
    are_numbered = max(stem_count, sum(map(is_number, sample_labels))) > max(
        _MIN_NUMBERED_FRACTION * len(sample_labels), 1
    )
    last_record_index = np.flatnonzero(~is_single_cell)[-1]
    rows = [
        row
        for row in np.flatnonzero(is_single_cell[:last_record_index]).tolist()
        if labels[row] not in record_labels and is_word(labels[row])
        if not (are_numbered and stem is not None and get_series_stem(labels[row]) == stem)
    ]
    starts_table = rows[:1] == [0]
    # One name among numbered samples may be a control. Headings are several, and each is above several records.
    partitions_table = starts_table and len(rows) > 1 and np.diff([*rows, len(source)]).min() > 2
    are_records_sections = any(_SECTION_PATTERN.fullmatch(normalize_text(label)) for label in sample_labels)
    section_labels = {
        labels[row]
        for row in rows
        if not are_records_sections and _SECTION_PATTERN.fullmatch(normalize_text(labels[row]))
    }
    for row in rows:
        is_detached = len(source.columns) > 2 and _follows_empty_row(source, row)
        if labels[row] in section_labels:
            is_heading[row] = are_numbered or (starts_table and len(section_labels) > 1) or is_detached
        elif (
            are_numbered
            and len(source.columns) > 2
            and _PHRASE_PATTERN.fullmatch(labels[row].lower()[:_MAX_PHRASE_LENGTH])
        ):
            is_heading[row] = partitions_table or is_detached or _is_prose(labels[row])
    return is_heading


def _get_rows(source: SourceTable) -> list[list[str]]:
    columns = [cells.to_texts() for cells in source.columns.values()]
    return [[text.strip() for text in row] for row in zip(*columns, strict=True)]


def _get_row(source: SourceTable, index: int) -> list[str]:
    return _get_rows(source.select_rows(slice(index, index + 1)))[0]


def _is_prose(text: str) -> bool:
    return len(text.split()) >= _MIN_PROSE_WORDS


def _follows_empty_row(source: SourceTable, index: int) -> bool:
    return source.line_numbers[index] - 1 in source.skipped_lines.get("empty row", ())
