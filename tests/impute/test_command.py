import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from tabmend.impute.simulate import INGREDIENTS, printed_formulations

SMALL_CSV = "id,PVA,Drug,Talc\n007,80,15,5\n008,70.50,?,4.5\n009,90,10,0\n010,60,35,5\n011,NA,20,5\n"


def read_as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def create_laboratory_sheet(row_count=120):
    """Return the true amounts, the missing mask, and a sheet with blanks for zeros and "?" for missing values."""
    table = printed_formulations(row_count)
    amounts = table[INGREDIENTS]
    missing_mask = np.random.default_rng(0).random(amounts.shape) < 0.05
    texts = amounts.map("{:.3f}".format).mask(amounts == 0, "").mask(missing_mask, "?")
    return amounts.to_numpy(), missing_mask, table.assign(**texts)


def test_laboratory_sheet_is_imputed_reported_and_reproduced_by_the_saved_model(tabmend):
    true_amounts, missing_mask, sheet = create_laboratory_sheet()
    sheet.rename(columns={"PVA": "<b>$PVA_{x$</b>"}).to_csv("in.csv", index=False)
    options = ["--report", "r.html", "--save-model", "m.tabmend", "--draws", 2]
    summary = tabmend("impute", "in.csv", "-o", "out.csv", *options).out
    assert summary.startswith(f"Imputed {missing_mask.sum()} missing values")
    assert re.search(r'38 ingredient columns, "Paracetamol" to "Stearic acid", .* 100', summary)
    assert "mean unused" in summary
    assert "holds the table's rows" in summary
    input_texts = read_as_text("in.csv")
    assert read_as_text("out.csv").mask(input_texts == "?", "?").equals(input_texts)
    imputed = pd.read_csv("out.csv").iloc[:, 2:-1].fillna(0).to_numpy()
    assert r2_score(true_amounts[missing_mask], imputed[missing_mask]) > 0.95
    cells = pd.read_csv("out.cells.csv")
    assert cells.columns.tolist() == ["row", "line", "id", "column", "value", "chance", "low", "high", "basis"]
    assert cells["value"].tolist() == imputed[missing_mask].tolist()
    assert not (read_as_text("out.draw2.csv") == "?").any().any()
    html = Path("r.html").read_text(encoding="utf-8")
    assert html.count("data:image/png") == 4
    assert "<b>" not in html
    assert "their nearest neighbours" in html
    assert "with seed 0: tabmend impute in.csv -o out.csv --report r.html" in html
    assert f"We imputed {missing_mask.sum()} missing values" in html

    assert tabmend("impute", "in.csv", "-o", "again.csv", "--model", "m.tabmend").status == 0
    assert Path("again.csv").read_bytes() == Path("out.csv").read_bytes()
    row_index = int(cells["row"][cells["value"].idxmax()]) - 1
    input_texts.iloc[[row_index], ::-1].to_csv("one.csv", index=False)
    assert tabmend("impute", "one.csv", "-o", "one.xlsx", "--model", "m.tabmend").status == 0
    highlighted_values = [cell.value for cell in openpyxl.load_workbook("one.xlsx").active[2] if cell.fill.fill_type]
    assert highlighted_values[::-1] == pytest.approx(imputed[row_index][missing_mask[row_index]], abs=1e-3)


def test_complete_sheet_is_unchanged_and_rows_off_the_total_are_named(tabmend):
    closed_rows = "".join(f"r{index},{50 + index}.0,,{50 - index},\n" for index in range(12))
    text = f"id,A,B,C,D\n{closed_rows}s,50,,,30\nt,60,,45,\n"
    Path("in.csv").write_text(text, newline="")
    summary = tabmend("impute", "in.csv", "-o", "out.csv").out
    assert Path("out.csv").read_text() == text
    assert summary.startswith("There are no missing values")
    assert "1 row below the total, not rescaled: line 14." in summary
    assert "1 row above the total, not rescaled: line 15." in summary
    assert 'Empty columns, not imputed: "B"' in summary
    result = tabmend("impute", "in.csv", "-o", "o.csv", "--blank", "missing", "--method", "zero", "--json")
    record = json.loads(result.out)
    assert (record["filled"], record["empty_columns"]) == (14, ["B"])


def test_long_form_input_gives_long_form_output(tabmend):
    table = printed_formulations(120).melt(["id", "study"], INGREDIENTS, "ingredient", "amount").query("amount > 0")
    missing_mask = np.random.default_rng(0).random(len(table)) < 0.08
    table.assign(amount=table["amount"].mask(missing_mask)).to_csv("in.csv", index=False)
    assert "long form" in tabmend("impute", "in.csv", "-o", "out.csv", "--save-model", "m.tabmend").out
    imputed = pd.read_csv("out.csv")
    assert imputed.drop(columns="amount").equals(pd.read_csv("in.csv").drop(columns="amount"))
    assert r2_score(table["amount"][missing_mask], imputed["amount"][missing_mask]) > 0.97
    Path("new.csv").write_text("id,study,ingredient,amount\nX,,pva,\nX,,Caffeine,10\n")
    assert tabmend("impute", "new.csv", "-o", "new_out.csv", "--model", "m.tabmend").error == ""
    assert pd.read_csv("new_out.csv")["amount"][0] == pytest.approx(90, abs=1)


def test_imputed_values_have_the_format_of_their_column(tabmend):
    text = "when;ok;share;n\r\n13.02.2026;TRUE;1,5%;1\r\n;;;4\r\n15.02.2026;TRUE;2,0%;\r\n17.02.2026;FALSE;4,0%;4\r\n"
    Path("in.csv").write_bytes(text.encode("utf-16"))
    tabmend("impute", "in.csv", "-o", "out.csv", "--method", "mean")
    expected = text.replace(";;;4", "15.02.2026;TRUE;2,5%;4").replace("2,0%;", "2,0%;3")
    assert Path("out.csv").read_bytes() == expected.encode("utf-16")


@pytest.mark.parametrize(
    ("old_text", "new_text", "options", "expected_phrases"),
    [
        ("70.50", "12..5", [], ['in.csv, line 3, column "PVA": "12..5" is not a number', "--missing 12..5"]),
        ("70.50", "inf", [], ['line 3, column "PVA": "inf" is not a number']),
        ("4.5", "-4.5", [], ['line 3, column "Talc": -4.5 is negative']),
        ("Talc", "PVA", [], ['line 1, column "PVA"', "Rename"]),
        (SMALL_CSV, "", [], ["in.csv: the file is empty"]),
        ("", "", ["--cells", "nowhere/c.csv"], ['the directory "nowhere" does not exist']),
        ("", "", ["--report", "in.csv"], ["never overwritten"]),
        ("", "", ["--columns", "PVA:Tlac"], ['no column "Tlac"', "Talc"]),
        ("", "", ["--model", "in.csv"], ["not a tabmend model"]),
        ("", "", ["--type", "PVA=colour"], ["--type", '"colour"']),
        ("", "", ["--draws", "2", "--method", "mean"], ["--method", "dae"]),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_no_output(tabmend, old_text, new_text, options, expected_phrases):
    Path("in.csv").write_text(SMALL_CSV.replace(old_text, new_text))
    result = tabmend("impute", "in.csv", "-o", "out.csv", *options)
    assert result.status == 1
    assert all(phrase in result.error for phrase in expected_phrases), result.error
    assert "\n" not in result.error
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


@pytest.mark.parametrize("method", ["dae", "mean"])
def test_every_column_kind_reaches_the_report_and_the_cell_list(tabmend, patients, method):
    patients.incomplete.head(80).to_csv("in.csv", index=False)
    result = tabmend("impute", "in.csv", "-o", "out.xlsx", "--report", "r.html", "--method", method, "--json")
    cells = pd.read_csv("out.cells.csv")
    assert json.loads(result.out)["filled"] == len(cells)
    assert set(cells["column"]) == set(patients.incomplete) - {"patient_id", "unmeasured", "note"}
    assert pd.to_datetime(cells["value"][cells["column"] == "born"]).dt.year.between(1930, 2010).all()
    assert ("most uncertain imputed values" in Path("r.html").read_text(encoding="utf-8")) == (method == "dae")


def test_rows_of_a_tiny_table_are_completed_to_their_total(tabmend):
    Path("in.csv").write_text(SMALL_CSV)
    assert tabmend("impute", "in.csv", "-o", "out.csv", "--quiet").out == ""
    imputed = read_as_text("out.csv")
    assert imputed["id"].tolist() == ["007", "008", "009", "010", "011"]
    assert [float(imputed["Drug"][1]), float(imputed["PVA"][4])] == pytest.approx([25, 75], abs=1)


def test_summary_tabulates_the_method_and_the_best_baseline_of_the_json_record(tabmend):
    _, _, sheet = create_laboratory_sheet()
    sheet.to_csv("in.csv", index=False)
    command = ["impute", "in.csv", "-o", "out.csv", "--method", "median"]
    scores = json.loads(tabmend(*command, "--json").out)["self_check"]["ingredients"]["scores"]
    best_baseline = max(scores.keys() - {"median"}, key=lambda name: scores[name]["r2"])
    summary = tabmend(*command).out
    assert re.findall(r"^  (\S.*?)  +(-?\d\.\d+) ", summary, re.MULTILINE) == [
        ("median", f"{scores['median']['r2']:.3f}"),
        (f"{best_baseline} (best baseline)", f"{scores[best_baseline]['r2']:.3f}"),
    ]
    assert f'"{best_baseline}" outperformed median' in summary


def test_demo_is_labeled_as_simulated_and_its_interval_covers_the_true_r2(tabmend):
    summary = tabmend("demo").out
    assert "simulated" in summary
    assert 'the whole "study" names the ingredient without an amount' in summary
    low, high = map(float, re.search(r"dae +\S+ +(\S+) to (\S+)", summary).groups())
    true_r2 = float(re.search(r"Against the true values: R² (\S+);", summary)[1])
    assert low < true_r2 < high < 0.99
    assert Path("tabmend-demo/impute.html").exists()


@pytest.mark.parametrize(
    ("file_name", "options", "expected_row_count"),
    [("tablets_mg.csv", [], 1982), ("matrix_tablets.xlsx", ["--sheet", "all data"], 117)],
)
def test_published_files_are_imputed_as_their_authors_saved_them(
    tabmend, real_data, file_name, options, expected_row_count
):
    path = real_data / "formulations/as_saved" / file_name
    result = tabmend("impute", path, "-o", "out.xlsx", "--method", "median", "--bare", *options)
    assert result.status == 0, result.error
    assert len(pd.read_excel("out.xlsx", engine="openpyxl")) == expected_row_count
