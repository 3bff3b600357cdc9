"""Formula cells are read-only, and a result that depends on a missing cell is not a measurement."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from odf import table

from tabmend import Imputer, TabmendError, read_table
from tabmend.check.detector import AnomalyDetector
from tabmend.check.edits import read_edits
from tabmend.features.loading import load_table
from tabmend.tables.io.batches import BatchReader
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source
from tabmend.tables.layouts.detection import read_values
from tabmend.tables.layouts.options import LayoutOptions

HEADER = ["Batch", "API", "Lactose", "MCC", "Talc", "Total"]
MISSING_ROWS = [3, 11]


def create_tablets(marker="?"):
    """Return rows whose total skips the missing lactose, as SUM does."""
    amounts = np.random.default_rng(5).integers([20, 180, 40, 5], [60, 220, 80, 15], (24, 4)).tolist()
    rows = [[f"B{index}", *row, sum(row)] for index, row in enumerate(amounts)]
    for index in MISSING_ROWS:
        rows[index][5] -= rows[index][2]
        rows[index][2] = marker
    return rows


def write_workbook(path, header, rows, formula=None, array_formula=None):
    """The last value of each row is the cached result of `formula`, in which {0} is the row number."""
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        last_column = len(header) - 1
        sheet.add_table(
            0, 0, len(rows), last_column, {"name": "Lots", "columns": [{"header": name} for name in header]}
        )
        if array_formula:
            sheet.write_array_formula(1, last_column, len(rows), last_column, array_formula, None, rows[0][-1])
        for index, row in enumerate(rows, 1):
            sheet.write_row(index, 0, row[:-1] if array_formula and index == 1 else row)
            if formula:
                sheet.write_formula(index, last_column, formula.format(index + 1), None, row[-1])
    return path


def find_missing_rows(path, name, **options):
    values = read_values(read_source(path), LayoutOptions(**options))
    return np.flatnonzero(values.frame[name].isna()).tolist()


@pytest.mark.parametrize("marker", ["?", None])
@pytest.mark.parametrize(
    "formula",
    ["=SUM(B{0}:E{0})", "=B{0}+C{0}+D{0}+E{0}", "=SUBTOTAL(9,$B{0}:$E{0})", "=SUM(Lots[[#This Row],[API]:[Talc]])"],
)
def test_computed_total_is_missing_where_an_amount_is_missing(formula, marker):
    values = read_values(
        read_source(write_workbook("t.xlsx", HEADER, create_tablets(marker), formula)), LayoutOptions()
    )
    assert np.argwhere(values.frame.isna()).tolist() == [[3, 2], [3, 5], [11, 2], [11, 5]]
    assert values.layout.total is None


def test_exported_total_gives_an_estimate_with_an_interval():
    pd.DataFrame(create_tablets(), columns=HEADER).to_csv("t.csv", index=False)
    source = read_source("t.csv")
    imputer = Imputer()
    result = imputer.impute(source, fit=True, for_other_tables=False)
    lactose = result.cells.query("column == 'Lactose'")
    assert lactose.value.between(170, 230).tolist() == [True, True]
    assert (lactose.high - lactose.low > 10).all()
    assert result.solved_cell_count == 0
    for completion in [result.completion, *imputer.iter_draws(source, 1)]:
        imputed = completion.patched_source.to_frame()
        np.testing.assert_allclose(imputed.Total, imputed[HEADER[1:5]].sum(axis=1))


def test_typed_total_still_determines_the_missing_amount():
    rows = create_tablets()
    for index in MISSING_ROWS:
        rows[index][5] += 200
    values = read_values(read_source(write_workbook("t.xlsx", HEADER, rows)), LayoutOptions())
    assert values.layout.total == "Total"
    assert values.frame.Total.tolist() == [row[5] for row in rows]


def test_amount_in_a_row_without_its_typed_total_gets_an_interval():
    frame = pd.DataFrame(create_tablets(np.nan), columns=HEADER)
    frame.loc[MISSING_ROWS, "Total"] = np.nan
    result = Imputer().impute(frame, fit=True, for_other_tables=False)
    lactose = result.cells.query("column == 'Lactose'")
    assert result.values.layout.total == "Total"
    assert result.solved_cell_count == 0
    assert ((lactose.low < 190) & (lactose.high > 210)).tolist() == [True, True]


def test_typed_total_may_show_that_a_rare_ingredient_is_unused():
    rows = [[*row[:4], row[4] * (index % 6 == 0)] for index, row in enumerate(create_tablets(200))]
    rows = [[*row, sum(row[1:])] for row in rows]
    rows[1][4] = "?"
    assert find_missing_rows(write_workbook("t.xlsx", HEADER, rows), "Total") == []


def test_blanks_that_mean_unused_keep_their_computed_total():
    rows = [
        [f"B{index}", 20 + index, None if index % 2 else 225 - index, 225 - index if index % 2 else None, 5, 250]
        for index in range(12)
    ]
    frame = read_table(write_workbook("t.xlsx", HEADER, rows, "=SUM(B{0}:E{0})"))
    assert frame.Total.tolist() == [250] * 12
    assert frame.Lactose.tolist()[:2] == [225, 0]


def test_computed_total_of_slots():
    header = ["Batch", "Drug", "Drug (mg)", "Filler", "Filler (mg)", "Binder", "Binder (mg)", "Total (mg)"]
    rows = [
        [row[0], "Aspirin", row[1], ["Lactose", "Mannitol"][index % 2], row[2], "PVP", row[3], row[5] - row[4]]
        for index, row in enumerate(create_tablets())
    ]
    values = read_values(read_source(write_workbook("t.xlsx", header, rows)), LayoutOptions())
    assert np.flatnonzero(values.frame["Total (mg)"].isna()).tolist() == MISSING_ROWS
    assert values.layout.format_description().startswith("3 slots")
    assert values.layout.total is None


def test_total_row_of_a_transposed_table_keeps_its_formulas():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["Ingredient", *HEADER[1:]])
        for index, (letter, row) in enumerate(zip("BCDEFGHI", create_tablets(), strict=False), 1):
            sheet.write_column(0, index, [f"F{index}", *row[1:5]])
            sheet.write_formula(5, index, f"=SUM({letter}2:{letter}5)", None, row[5])
    result = Imputer("mean").impute(read_source("t.xlsx"), fit=True)
    assert result.cells.column.tolist() == ["Lactose"]
    write_source(result.completion.patched_source, "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert sheet["E6"].value == "=SUM(E2:E5)"
    assert 150 < sheet["E3"].value < 250


def test_formula_in_an_ods_file_is_missing_if_its_input_is(write_ods):
    rows = [["mass", "double"]]
    for row_number, (mass, result) in enumerate([(4, 8), ("?", 0), (7, 14)], 2):
        formula = f"of:=SUM([.A{row_number}:.A{row_number}];[$Data.A{row_number}])"
        rows.append([mass, table.TableCell(valuetype="float", value=result, formula=formula)])
    write_ods("t.ods", rows)
    assert find_missing_rows("t.ods", "double") == [1]


def create_ratios(result):
    """Return rows in which "volume" is blank in row 2, and "density" has the cached `result` there."""
    rows = [
        [f"L{index}", 200.0 + 7 * index, 5.0 + index % 4, (200 + 7 * index) / (5 + index % 4)] for index in range(10)
    ]
    rows[2][2:] = [None, result]
    return ["lot", "mass", "volume", "density"], rows


@pytest.mark.parametrize("result", [0.5, "#N/A", "#DIV/0!", " "])
def test_formula_with_a_missing_input_is_kept_and_not_listed(result):
    source = read_source(write_workbook("t.xlsx", *create_ratios(result), "=B{0}/C{0}"))
    imputation = Imputer("mean").impute(source, fit=True)
    assert imputation.cells.column.tolist() == ["volume"]
    assert [(caveat.column, caveat.cell_count) for caveat in imputation.completion.caveats] == [("density", 1)]
    write_source(imputation.completion.patched_source, "out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["D4"].value == "=B4/C4"
    assert Imputer("mean").impute(source.with_output("t.csv"), fit=True).cells.column.tolist() == ["volume", "density"]


def test_result_of_a_blank_input_is_missing_for_training_and_read_table():
    path = write_workbook("t.xlsx", *create_ratios(0.5), "=B{0}/C{0}")
    targets = load_table(BatchReader(path), ["density"], [], None).metadata.to_frame()
    assert np.flatnonzero(targets.density.isna()).tolist() == [2]
    with pytest.warns(UserWarning, match='1 formula result of "density" as missing.*line 4'):
        assert np.flatnonzero(read_table(path).density.isna()).tolist() == [2]


def test_formula_whose_stale_result_was_removed_is_missing(replace_in_workbook):
    header, rows = create_ratios(0.5)
    rows[2][2] = 7
    path = write_workbook("t.xlsx", header, rows, "=B{0}/C{0}")
    replace_in_workbook(path, '"D4"><f>B4/C4</f><v>0.5</v>', '"D4" t="str"><f>B4/C4</f>')
    with pytest.warns(UserWarning, match="1 formula with no stored result"):
        assert np.flatnonzero(read_table("t.xlsx").density.isna()).tolist() == [2]


def test_array_formula_is_element_wise_and_read_only():
    path = write_workbook("t.xlsx", *create_ratios(0.5), array_formula="{=B2:B11/C2:C11}")
    assert find_missing_rows(path, "density") == [2]
    assert "Array formulas compute the cells D2:D11." in read_source(path).notes
    assert read_source(path).get_read_only_mask("density").all()
    assert Imputer("mean").impute(read_source(path), fit=True).cells.column.tolist() == ["volume"]


def test_column_aggregate_is_missing_only_in_the_incomplete_row():
    path = write_workbook("t.xlsx", *create_ratios(0.5), "=C{0}/MAX(C:C)")
    assert find_missing_rows(path, "density") == [2]


def test_check_neither_repairs_nor_applies_a_formula_cell():
    rows = [[f"L{index}", 200.0 + index % 7, 5.0 + index % 4 / 10] for index in range(40)]
    rows[9][2] = -999
    source = read_source(write_workbook("t.xlsx", ["lot", "mass", "assay"], rows, "=LOG(B{0})"))
    assert list(AnomalyDetector().fit_inspect(source.with_output("t.csv")).repair.changes) == ["assay"]
    inspection = AnomalyDetector().fit_inspect(source)
    assert inspection.cells[["row", "new_value"]].to_numpy().tolist() == [[9, None]]
    assert inspection.repair.changes == {}
    Path("cells.csv").write_text("row,column,new_value\n10,assay,5.1\n")
    with pytest.raises(TabmendError, match='line 11, column "assay" is computed by a formula'):
        read_edits("cells.csv", source)


def test_commands_overwrite_formula_cells_only_in_other_formats(tabmend):
    path = write_workbook("t.xlsx", *create_ratios(0.5), "=B{0}/C{0}")
    for name, expected in [("patched.xlsx", ["volume"]), ("export.csv", ["volume", "density"])]:
        tabmend("impute", path, "-o", name, "--method", "mean", "--cells", f"{name}.list.csv")
        assert pd.read_csv(f"{name}.list.csv").column.tolist() == expected
    pd.DataFrame({"row": [1], "column": ["density"], "new_value": [41]}).to_csv("edits.csv", index=False)
    tabmend("check", path, "--apply", "edits.csv", "-o", "edited.csv")
    assert pd.read_csv("edited.csv").density[0] == 41
