import json
import re
import shlex
from pathlib import Path

import pytest

from tabmend.study import compare, load_results

SMALL_GRID = shlex.split(
    "--missingness 0.01 --seeds 42 50 --learning-rates 0.001 0.00001 --neuron-sizes 8 --epochs 2 4 "
    "--k-neighbors 3 --weights uniform --metrics cosine --baselines zero"
)


@pytest.fixture
def figure_titles(monkeypatch):
    """Record the title of each figure in place of rendering it, which is slow."""
    titles = []

    def record_title(figure):
        titles.append(figure.get_suptitle())
        return b""

    monkeypatch.setattr("tabmend.report.study.render_png", record_title)
    return titles


def test_demo_study_writes_the_files_of_the_original_code(tabmend):
    result = tabmend("study", *SMALL_GRID)
    assert result.status == 0, result.error
    assert "simulated" in result.out
    expected_paths = """
        dae/models/miss0.01_lr0.001_n8_ep4_seed42.safetensors dae/metrics/miss0.01_lr1e-05_n8_ep2_loss.json
        dae/metrics/miss0.01_lr0.001_n8_ep4_metrics.json dae/metrics/miss0.01_lr0.001_n8_ep4_predictions.npz
        dae/plots/loss_curves_1pct.png dae/plots/r2_bars_1pct.png dae/plots/pred_vs_truth_1pct.png dae/summary.json
        knn/metrics/miss0.01_k3_uniform_cosine_metrics.json knn/predictions/miss0.01_k3_uniform_cosine_predictions.npz
        knn/plots/k_comparison_1pct.png knn/plots/weights_comparison_1pct.png knn/summary.json
        baselines/metrics/miss0.01_zero_metrics.json baselines/predictions/miss0.01_zero_predictions.npz
        baselines/plots/baseline_comparison.png baselines/summary.json
        comparisons/method_comparison.png comparisons/performance_vs_time.png comparisons/comparison_table.txt
    """
    assert [path for path in expected_paths.split() if not Path("results", path).is_file()] == []
    html = Path("results/report.html").read_text(encoding="utf-8")
    assert html.count("<img") == len(list(Path("results").rglob("*.png"))) == 8
    assert "training fit" not in html.lower()


def test_paper_protocol_labels_every_output_as_training_fit(tabmend, figure_titles):
    summary = tabmend("study", "all", "--protocol", "paper", *SMALL_GRID).out
    exports = [
        path.read_text(encoding="utf-8")
        for pattern in ("summary.json", "*_metrics.json", "*.txt")
        for path in Path("results").rglob(pattern)
    ]
    headings = re.findall("<h2>.*", Path("results/report.html").read_text(encoding="utf-8"))
    assert (len(figure_titles), len(exports), len(headings)) == (8, 10, 4)
    assert all("training fit" in text for text in [summary, *figure_titles, *exports, *headings])


@pytest.mark.usefixtures("figure_titles")
def test_summary_leads_with_the_best_method_and_prints_the_best_baseline_only(tabmend):
    baseline_summary = tabmend("study", "baseline", *SMALL_GRID, "mean", "median").out
    assert len(re.findall("^1% ", baseline_summary, re.MULTILINE)) == 3

    summary = tabmend("study", "knn", *SMALL_GRID).out
    r2_by_method = compare(load_results("results")).set_index("method")["r2_mean"]
    assert summary.startswith(f"Highest R²: {r2_by_method.idxmax()} at 1% missingness ({r2_by_method.max():.3f}).")
    assert re.findall("^1% +(.+?)  ", summary, re.MULTILINE) == ["KNN", r2_by_method.drop("KNN").idxmax()]


@pytest.mark.usefixtures("figure_titles")
def test_parts_run_separately_and_compare_executes_no_run(tabmend, frame):
    path = "R&D.csv"
    frame.to_csv(path, index=False)

    def get_new_runs_and_methods(*arguments):
        record = json.loads(tabmend("study", *arguments, "--json").out)
        return record["new_runs"], [row["method"] for row in record["comparison"]]

    assert get_new_runs_and_methods("baseline", path, *SMALL_GRID) == (2, ["Zero fill"])
    assert get_new_runs_and_methods(path, "--skip-dae", "--no-parallel", *SMALL_GRID) == (2, ["KNN", "Zero fill"])
    for arguments in (["compare"], ["--comparison-only"], ["dae", path, "--skip-training"]):
        assert get_new_runs_and_methods(*arguments) == (0, ["KNN", "Zero fill"])
    assert "R&amp;D.csv" in Path("results/report.html").read_text(encoding="utf-8")
    assert "--protocol held-out" in tabmend("study", "compare", "--protocol", "paper").error
    assert "different data" in tabmend("study", *SMALL_GRID).error


def test_figures_are_written_for_one_seed_and_only_diverged_runs(tabmend):
    options = "--missingness 0.025 --seeds 1 --learning-rates 1e30 --neuron-sizes 8 --epochs 5"
    result = tabmend("study", "dae", *options.split())
    assert "1 run diverged" in result.out
    assert "Highest R²" not in result.out
    assert Path("results/dae/plots/r2_bars_2.5pct.png").is_file()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--missingness 5", "such as 0.05"),
        ("--missingness 0.0000001", "--missingness must be high enough"),
        ("--epochs 0", "--epochs must be an integer from 1 to 1,000,000; got 0."),
        ("--learning-rates nan", "positive"),
        ("--metrics chebyshev", "euclidean, manhattan, cosine"),
        ("--noise-std 3", "--noise-std must be in [0, 1]"),
        ("--epoch 3", "no such option"),
        ("compare", "no study in this directory"),
        ("knn --skip-knn", "nothing to run"),
        ("knnn table.csv", "not a part"),
        ("absent.csv", "no such file"),
    ],
)
def test_invalid_option_gives_an_error_and_no_output(tabmend, arguments, expected):
    result = tabmend("study", *arguments.split())
    assert result.status == 1
    assert expected in result.error
    assert not Path("results").exists()


def test_output_of_another_program_is_not_modified(tabmend):
    Path("results/dae").mkdir(parents=True)
    assert "not from a tabmend study" in tabmend("study", *SMALL_GRID).error
    assert [path.name for path in Path("results").iterdir()] == ["dae"]
