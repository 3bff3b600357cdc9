import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from tabmend import Embedder, StackedClassifier, load
from tabmend.tables.io.batches import BatchReader

SMALL_NETWORK = ["--hidden", 16, 8, "--epochs", 15, "--pretrain-epochs", 1, "--members", 1, "--learning-rate", 0.01]
INPUTS = ["age", "pressure", "marker", "fever", "ward"]


def read_output(path, **options):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], **options)


@pytest.fixture
def run(tabmend, patients):
    """Write in.csv, and return a function that runs a command, asserts its success, and returns its output."""
    patients.to_csv("in.csv", index=False)

    def run_command(*arguments):
        result = tabmend(*(word for argument in arguments for word in str(argument).split()))
        assert result.status == 0, result.error
        return result.out

    return run_command


def test_column_that_was_empty_in_training_is_ignored_later(run, patients):
    patients.assign(notes=np.nan, dose=np.nan).to_csv("empty.csv", index=False)
    later_table = patients.assign(notes="see lab", dose=2.5)
    later_table.to_csv("later.csv", index=False)
    assert "notes, dose" in run("train empty.csv --target sick --ignore rare -o model", *SMALL_NETWORK)
    run("predict model later.csv -o with.csv")
    run("predict model in.csv -o without.csv")
    pd.testing.assert_frame_equal(read_output("with.csv").drop(columns=["notes", "dose"]), read_output("without.csv"))
    run("embed empty.csv --epochs 1 -o z.csv --save-model embedder")
    run("embed later.csv --model embedder --denoise -o clean.csv")
    pd.testing.assert_frame_equal(read_output("clean.csv")[["notes", "dose"]], later_table[["notes", "dose"]])


def test_embed_encodes_decodes_and_denoises(run, patients):
    summary = run("embed in.csv --dims 2 --epochs 40 --label sick --ignore rare -o z.csv --save-model m --json")
    embeddings = read_output("z.csv")
    assert list(embeddings.columns) == ["record_id", "sick", "rare", "z1", "z2"]
    assert json.loads(summary)["label_accuracy"] > 0.8
    np.testing.assert_allclose(
        embeddings[["z1", "z2"]], Embedder(2, epochs=40).fit_transform(patients[INPUTS]), atol=1e-5
    )

    run("embed in.csv --model m -o again.csv")
    assert Path("again.csv").read_text() == Path("z.csv").read_text()
    run("embed z.csv --model m --decode -o back.csv")
    run("embed in.csv --model m --denoise -o clean.csv")
    decoded = read_output("back.csv")
    denoised = read_output("clean.csv")
    assert list(denoised.columns) == list(patients.columns)
    assert r2_score(patients.age, denoised.age) > 0.9
    pd.testing.assert_frame_equal(decoded[patients.columns], denoised, atol=1e-3)


def test_output_keeps_input_separator_and_decimal_mark(run, patients):
    patients.to_csv("german.csv", index=False, sep=";", decimal=",")
    run("embed in.csv --epochs 1 -o plain_z.csv")
    run("embed german.csv --epochs 1 -o german_z.csv")
    pd.testing.assert_frame_equal(read_output("german_z.csv", sep=";", decimal=","), read_output("plain_z.csv"))


def test_predict_scores_match_written_columns_and_embed_writes_features(run, simulate_patients):
    test_table = simulate_patients(seed=1)
    test_table.to_csv("new.csv", index=False)
    run("train in.csv --target SICK --target rare -o m", *SMALL_NETWORK)
    scores = json.loads(run("predict m new.csv -o p.csv --json"))["scores"]
    predicted = read_output("p.csv")
    assert list(predicted.columns) == [
        *("record_id", "sick", "rare"),
        *("sick_predicted", "sick_p_no", "sick_p_yes", "rare_predicted", "rare_p_0", "rare_p_1"),
    ]
    assert scores["sick"]["auc"] == pytest.approx(roc_auc_score(test_table.sick, predicted.sick_p_yes))
    assert scores["sick"]["accuracy"] == (predicted.sick_predicted == test_table.sick).mean() > 0.8
    run("embed new.csv --model m -o z.csv")
    np.testing.assert_allclose(read_output("z.csv").filter(like="z"), load("m").transform(test_table), atol=1e-5)


def test_label_file_gives_same_model_as_target_column(run, patients):
    patients.drop(columns=["sick", "rare"]).to_csv("x.csv", index=False)
    patients[["record_id", "sick"]].sample(frac=1, random_state=0).to_csv("by_id.csv", index=False)
    patients[["sick"]].to_csv("by_line.csv", index=False)
    run("train in.csv --target sick --ignore rare -o together", *SMALL_NETWORK)
    for labels in ("by_id.csv", "by_line.csv"):
        run("train x.csv --target sick -o apart --labels", labels, *SMALL_NETWORK)
        np.testing.assert_array_equal(load("apart").predict_proba(patients), load("together").predict_proba(patients))
        assert run("predict apart x.csv -o p.csv --json --labels", labels) == run(
            "predict apart in.csv -o p.csv --json"
        )


@pytest.mark.parametrize("key_option", ["--key dose", ""])
def test_predict_joins_labels_on_a_key_that_is_a_model_input(run, patients, key_option):
    table = patients[["marker", "sick"]].head(60).assign(dose=np.random.default_rng(0).normal(size=60).round(6))
    table.to_csv("labeled.csv", index=False)
    table[["marker", "dose"]].to_csv("x.csv", index=False)
    table[["dose", "sick"]][::-1].to_csv("y.csv", index=False)
    StackedClassifier(epochs=2, pretrain_epochs=0, members=1).fit(table, table.sick).save("m")
    assert "dose" in [column.name for column in load("m").schema_.modeled_columns]
    expected = json.loads(run("predict m labeled.csv -o p.csv --json"))["scores"]
    assert json.loads(run("predict m x.csv -o p.csv --json --labels y.csv", key_option))["scores"] == expected


def test_repeated_patients_do_not_leak_into_scores(run):
    """Each patient's visits are duplicates, and the label is random, so only leakage could predict it."""
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame(rng.normal(size=(200, 6)).round(2)).add_prefix("x").assign(sick=rng.integers(2, size=200))
    subjects.loc[subjects.index.repeat(4)].rename_axis("patient_id").to_csv("visits.csv")
    for group in ("", "--group patient_id"):
        record = json.loads(run("train visits.csv --target sick -o m --report r.html --json", group, *SMALL_NETWORK))
        assert record["scores"]["Random forest"]["sick"]["auc"] < 0.75
        assert "patient_id" not in record["importance"]


def test_long_table_works_in_every_command(run, diagnoses):
    diagnoses.to_csv("long.csv", index=False)
    run("embed long.csv --dims 3 --label illness -o z.csv --save-model e --report e.html")
    embeddings = read_output("z.csv")
    assert embeddings.patient.tolist() == diagnoses.patient.unique().tolist()
    run("embed z.csv --model e --decode -o back.csv")
    decoded = read_output("back.csv")
    assert len(decoded) > 600
    assert (decoded.code.str[0] == decoded.illness).all()
    run("train long.csv --long patient code --target illness -o m --report m.html", *SMALL_NETWORK)
    assert json.loads(run("predict m long.csv -o p.csv --json"))["scores"]["illness"]["accuracy"] > 0.95


def test_streamed_file_gives_same_result_as_single_batch(run, patients, monkeypatch, tmp_path):
    table = patients.sort_values("sick").drop(columns="ward")
    table.insert(0, "line", range(400))
    table.to_csv("sorted.csv", index=False)
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    scores = {}
    for batch_size in (1000, 50):
        monkeypatch.setattr(BatchReader, "batch_size", batch_size)
        run("train sorted.csv --target sick -o m", *SMALL_NETWORK)
        scores[batch_size] = json.loads(run("predict m sorted.csv -o p.csv --json"))["scores"]["sick"]
        run("embed sorted.csv --ignore sick --epochs 2 -o", f"z{batch_size}.csv")
    pd.testing.assert_frame_equal(read_output("z50.csv"), read_output("z1000.csv"), atol=1e-5)
    assert scores[50] == pytest.approx(scores[1000])
    assert not list(temp_directory.iterdir())


def test_text_in_unnamed_column_of_late_batch_does_not_stop_streaming(run, monkeypatch):
    header, *lines = Path("in.csv").read_text().splitlines()
    annotated_lines = [f"{line},{'check this' if index == 300 else ''}" for index, line in enumerate(lines)]
    Path("noted.csv").write_text("\n".join([header + ",", *annotated_lines]))
    monkeypatch.setattr(BatchReader, "batch_size", 50)
    run("embed noted.csv --epochs 1 -o z.csv")
    assert len(read_output("z.csv")) == 400


def test_reports_escape_user_text(run, patients):
    markup = "<script>$\\frac$"
    table = patients.rename(columns={"age": markup}).assign(sick=patients.sick.replace("yes", markup))
    table.to_csv("odd.csv", index=False)
    run("embed odd.csv --epochs 1 --label sick -o z.csv --report embed.html")
    run("train odd.csv --target sick -o m --report train.html", *SMALL_NETWORK)
    run("predict m odd.csv -o p.csv --report predict.html")
    for name, image_count in {"embed": 2, "train": 3, "predict": 1}.items():
        page = Path(f"{name}.html").read_text(encoding="utf-8")
        assert page.count("<img") == image_count
        assert "<script>" not in page


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train in.csv --target sik -o m", '--target: there is no column "sik". Choose from: sick'),
        ("train in.csv --target marker --type marker=category -o m", "continuous"),
        ("train in.csv --target sick -o in.csv", "never overwritten"),
        ("train in.csv --target outcome --labels short.csv -o m", "it has 2 rows and the table has 400"),
        ("train in.csv --target outcome --labels twice.csv -o m", 'twice.csv, line 3, column "record_id"'),
        ("train in.csv --long ward age --target sick -o m", 'column "sick": this differs'),
        ("embed bad.csv -o z.csv", 'bad.csv, line 402, column "age": "6o" is not a number'),
        ("embed in.csv --decode -o z.csv", "--model"),
        ("embed in.csv --model in.csv --dims 3 -o z.csv", "--dims applies only to fitting"),
        ("predict in.csv in.csv -o p.csv", "not a tabmend model"),
    ],
)
def test_invalid_input_gives_error_and_writes_nothing(run, tabmend, command, message):
    Path("short.csv").write_text("outcome\nyes\nno\n")
    Path("twice.csv").write_text("record_id,outcome\nR00001,yes\nR00001,no\n")
    Path("bad.csv").write_text(Path("in.csv").read_text() + "R9,6o,1,1,1,day,no,0\n")
    original_paths = set(Path().iterdir())
    result = tabmend(*command.split())
    assert message in result.error
    assert set(Path().iterdir()) == original_paths
