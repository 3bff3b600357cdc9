"""Selecting the columns to compare and their similarity measure.

The order of precedence is a list of pairs, molecules, sequences, formulations, and then other numbers.
"""

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.splits.dataset import EntityAxis
from tabmend.splits.inputs.texts import build_molecule_axis, build_sequence_axis, detect_text_kind, sample_texts
from tabmend.splits.options import Execution, SimilarityConfig
from tabmend.tables.source import SourceTable
lazy from tabmend.splits.inputs.numeric import build_formulation_axis, build_vector_axis
lazy from tabmend.splits.inputs.pairs import build_pair_list_axis
lazy from tabmend.splits.inputs.sequences import are_nucleotides

TEXT_KINDS = ("molecules", "sequences")


def build_axes(
    table: SourceTable,
    config: SimilarityConfig,
    candidate_columns: list[str],
    pairs: SourceTable | None,
    execution: Execution,
    *,
    is_optional: bool,
) -> tuple[list[EntityAxis], list[str]]:
    """Return the similarity axes, from `config.on` or else from `candidate_columns`, and notes on unused columns.

    With `is_optional`, ordinary measurements give no axis.
    """
    on_columns = table.find_columns(config.on, format_parameter("on"))
    if pairs is not None:
        if config.similarity != "auto":
            raise TabmendError(
                f"{format_parameter('pairs')} and {format_parameter('similarity')} are mutually exclusive. "
                "Pass only one of them."
            )
        return [build_pair_list_axis(table, pairs, on_columns, config.effective_threshold)], []

    kinds = _detect_text_columns(table, on_columns, candidate_columns, config)
    text_columns = list(kinds) if on_columns or len(kinds) < 2 else [_select_primary_column(kinds)]
    axes = [
        build_text_axis(table, pool, kinds[pool[0]], config, execution)
        for pool in _pool_by_kind(table, text_columns, kinds)
    ]
    notes = [
        f'"{name}" was not compared. To split by it, or by both, name the columns with {format_parameter("on")}.'
        for name in kinds
        if name not in text_columns
    ]
    if not axes and config.similarity != "none":
        group_columns = table.find_columns(config.group, format_parameter("group"))
        if on_columns:
            axes = _build_numeric_axes(table, on_columns, [], config, is_explicit=True, is_optional=False)
        else:
            names = [name for name in candidate_columns if name not in group_columns]
            axes = _build_numeric_axes(table, names, group_columns, config, is_explicit=False, is_optional=is_optional)
        if not axes:
            outcome = "Only groups were compared" if group_columns else "Rows were not compared"
            notes.append(f"{outcome}. To compare numbers too, pass {format_parameter('similarity', 'standardized')}.")
    return axes, notes


def build_text_axis(
    table: SourceTable, names: list[str], kind: str, config: SimilarityConfig, execution: Execution
) -> EntityAxis:
    if kind == "molecules":
        return build_molecule_axis(table, names, execution)
    return build_sequence_axis(table, names, config.kmer, config.effective_threshold)


def _pool_by_kind(table: SourceTable, names: list[str], kinds: dict[str, str]) -> list[list[str]]:
    """Group the columns of each kind into one axis: a drug leaks whether it is the first or the second of a pair."""
    pools: dict[str, list[str]] = {}
    for name in names:
        kind = kinds[name]
        if kind == "sequences":
            kind = "nucleotides" if are_nucleotides(sample_texts(table, name)) else "proteins"
        pools.setdefault(kind, []).append(name)
    return list(pools.values())


def _detect_text_columns(
    table: SourceTable, on_columns: list[str], candidate_columns: list[str], config: SimilarityConfig
) -> dict[str, str]:
    """Return the kind of each column of molecules or sequences, by column name."""
    if config.similarity not in ("auto", *TEXT_KINDS):
        return {}
    is_only_column = len(table.column_names) == 1 and not config.group
    explicit_columns = on_columns or (candidate_columns if is_only_column else [])
    kinds = {}
    for name in on_columns or candidate_columns:
        kind = detect_text_kind(name, sample_texts(table, name), name in explicit_columns)
        if config.similarity != "auto":
            kind = config.similarity if name in explicit_columns or kind == config.similarity else None
        if kind:
            kinds[name] = kind
    if not kinds and config.similarity != "auto":
        raise TabmendError(f"no column looks like {config.similarity}. Name the column with {format_parameter('on')}.")
    if kinds and (other_columns := [name for name in on_columns if name not in kinds]):
        raise TabmendError(
            f'{format_parameter("on")}: "{other_columns[0]}" holds neither SMILES nor sequences. '
            "Name only such columns, or none of them."
        )
    return kinds


def _select_primary_column(kinds: dict[str, str]) -> str:
    """Prefer molecules to sequences, and a column named "smiles" or "sequence" to the others."""
    names = [name for name, kind in kinds.items() if kind == "molecules"] or list(kinds)
    names = [name for name in names if name.lower() in ("smiles", "sequence")] or names
    names = [name for name in names if "inchi" not in name.lower()] or names  # It usually repeats the SMILES.
    if len(names) > 1:
        raise TabmendError(
            f"several columns could be compared: {format_list(names)}. Name one or more with {format_parameter('on')}."
        )
    return names[0]


def _build_numeric_axes(
    table: SourceTable,
    names: list[str],
    group_columns: list[str],
    config: SimilarityConfig,
    *,
    is_explicit: bool,
    is_optional: bool,
) -> list[EntityAxis]:
    """Return one axis or none. `is_explicit` means that the user listed the columns `names`."""
    similarity = config.similarity
    if similarity in ("auto", "formulations"):
        all_are_ingredients = is_explicit and similarity == "formulations"
        if axis := build_formulation_axis(table, names, group_columns, all_are_ingredients, config.alias):
            return [axis]
        if similarity == "formulations":
            raise TabmendError(
                f"no columns sum to a formulation total. Name each ingredient column with {format_parameter('on')}."
            )
    axis = build_vector_axis(table, names, is_explicit, similarity)
    # Similar measurements of different patients are not leakage, so by default the groups alone define the clusters.
    if is_optional and similarity == "auto" and (axis is None or axis.kind == "standardized"):
        return []
    if axis is None:
        raise TabmendError(
            "there are no SMILES, sequences, ingredients or numbers to compare. Name a column with "
            f"{format_parameter('on')}, or pass {format_parameter('group')} or {format_parameter('pairs')}."
        )
    return [axis]
