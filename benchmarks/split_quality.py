"""The comparison of the thesis "Scaling DataSAIL to Large Datasets", extended by our default, DataSAIL and Hestia.

    python benchmarks/split_quality.py [default] [methods] [samplers] [peers] [models] [discards]

Sizes are 70/20/10, and every figure is a mean over three seeds unless stated otherwise. split_download.py fetches the
data, and split_peers.py says how to install the peers. With DataSAIL set up as in docs/split.md, `methods` also runs it
on the anchors, as the thesis did.
"""

import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import DATA_DIRECTORY, measure_command, print_table, run_benchmarks
from split_download import LABELS
from split_peers import PEER_COMMAND

import tabmend
from tabmend.splits.baselines.datasail_process import is_datasail_configured

SEEDS = (0, 1, 2)
OPTIONS_BY_METHOD = {
    "tabmend": {},
    "random": {"method": "random"},
    "scaffold": {"method": "scaffold"},
    "subsample": {"method": "subsample"},
    "subsample, random anchors": {"method": "subsample", "subsample": {"sampler": "random"}},
    "subsample, maxmin anchors": {"method": "subsample", "subsample": {"sampler": "maxmin"}},
    "subsample, majority vote": {"method": "subsample", "subsample": {"vote": "majority"}},
    "subsample, weighted vote": {"method": "subsample", "subsample": {"vote": "weighted"}},
    "subsample, closest vote": {"method": "subsample", "subsample": {"vote": "closest"}},
}


def load_dataset(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA_DIRECTORY / "molecules" / f"{name}.csv")[["smiles", *LABELS[name]]]


def measure_split(table: pd.DataFrame, name: str) -> dict[str, float]:
    audit = tabmend.audit(table, labels=LABELS[name])
    test = audit.leakage.iloc[0]
    return {
        "test > 0.7, %": 100 * test.leakage,
        "test > 0.4, %": 100 * (audit.nearest[0] > 0.4).mean(),
        "mean nearest": test.mean_nearest,
        "L": audit.L,
        "train, %": 100 * audit.sizes.share[0],
        "size error, points": 100 * audit.size_error,
        "label error, points": 100 * (audit.labels.prevalence - audit.labels.overall).abs().max(),
        "DRE": audit.labels.dre.mean(),
        "KL": audit.labels.kl.mean(),
    }


def average_runs(name: str, method: str, runs: list[dict[str, float]]) -> dict[str, object]:
    return {"set": name, "method": method, **{key: f"{value:.3g}" for key, value in pd.DataFrame(runs).mean().items()}}


def measure_method(name: str, method: str, options: dict) -> dict[str, object]:
    table = load_dataset(name)
    splits = (tabmend.split(table, stratify=LABELS[name], random_state=seed, **options) for seed in SEEDS)
    return average_runs(name, method, [measure_split(split, name) for split in splits])


def benchmark_methods() -> None:
    """Every method of `tabmend split`. The column "train" shows how the unbalanced votes inflate that part."""
    methods = dict(OPTIONS_BY_METHOD)
    if is_datasail_configured():
        methods["subsample, DataSAIL"] = {"method": "subsample", "subsample": {"anchor_method": "datasail"}}
    for name in LABELS:
        print_table([measure_method(name, method, options) for method, options in methods.items()])


def benchmark_default() -> None:
    """Only the default method and the scaffold split."""
    print_table(
        [measure_method(name, method, {"method": method}) for name in LABELS for method in ("graph", "scaffold")]
    )


def benchmark_samplers() -> None:
    """What `tabmend audit --compare` adds: each method's time after fingerprinting, and similarity preservation."""
    records = []
    for name, labels in LABELS.items():
        audits = (tabmend.audit(load_dataset(name), labels=labels, compare=True, random_state=seed) for seed in SEEDS)
        for method, runs in pd.concat(audit.comparison for audit in audits).groupby("method", sort=False):
            metrics = runs[["seconds", "preservation"]].dropna(axis=1)
            records.append(average_runs(name, method, metrics.to_dict("records")))
    print_table(records)


def benchmark_peers() -> None:
    """DataSAIL and Hestia take no seed, so the rows are shuffled. On hiv, only Hestia runs, and only once."""
    records = []
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "in.csv")
        output_path = Path(directory, "out.csv")
        for name in LABELS:
            peers = ["hestia"] if name == "hiv" else ["datasail", "hestia"]
            seeds = SEEDS[:1] if name == "hiv" else SEEDS
            for peer in peers:
                runs = []
                for seed in seeds:
                    load_dataset(name).sample(frac=1, random_state=seed).to_csv(input_path, index=False)
                    measure_command(*PEER_COMMAND, peer, input_path, output_path)
                    runs.append(measure_split(pd.read_csv(output_path), name))
                records.append(average_runs(name, peer, runs))
    print_table(records)


def benchmark_models() -> None:
    """Test scores on our default split and on a random one, as means over labels."""
    records = []
    for name, labels in LABELS.items():
        scores = []
        for seed in SEEDS:
            table = tabmend.split(load_dataset(name), stratify=labels, random_state=seed)
            scores.append(tabmend.audit(table, labels=labels, evaluate=True, random_state=seed).scores)
        mean_scores = pd.concat(scores).pivot_table("mean", index=["model", "split"], columns="metric", sort=False)
        for (model, split), row in mean_scores.iterrows():
            records.append({"set": name, "model": model, "split": split.replace("this", "tabmend"), **row.round(3)})
    print_table(records)


def benchmark_discards() -> None:
    """Rows lost to --allow-discard, at seed 0. On Davis, which has every drug-target pair, 61% is the minimum."""
    cases = {
        "bace at 0.4": (load_dataset("bace"), {"threshold": 0.4}),
        "hiv at 0.4": (load_dataset("hiv"), {"threshold": 0.4}),
        "davis, both axes": (pd.read_csv(DATA_DIRECTORY / "molecules/davis.csv.gz"), {"on": ["smiles", "sequence"]}),
    }
    records = []
    for name, (table, options) in cases.items():
        result = tabmend.split(table, allow_discard=True, **options)
        audit = tabmend.audit(result, **options)
        is_discarded = result.split == "discarded"
        records.append(
            {
                "": name,
                "discarded": is_discarded.sum(),
                "%": 100 * is_discarded.mean(),
                "leaking": audit.leakage.leaking.sum(),
                "size error, points": 100 * audit.size_error,
            }
        )
    print_table(records)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # The baselines warn that they leak.
    run_benchmarks(
        benchmark_default, benchmark_methods, benchmark_samplers, benchmark_peers, benchmark_models, benchmark_discards
    )
