"""`tabmend demo`: each demo writes an example table and runs commands on it."""

lazy from sklearn.datasets import load_breast_cancer, load_digits

from tabmend.cli.demo_directory import stage_demo_files
from tabmend.cli.printing import escape_unprintable
from tabmend.workflows import options
lazy from tabmend.chemistry.examples import load_example_molecules
lazy from tabmend.cli.audit import audit
lazy from tabmend.cli.embed import embed
lazy from tabmend.cli.impute import impute
lazy from tabmend.cli.predict import predict
lazy from tabmend.cli.split import split
lazy from tabmend.cli.train import train
lazy from tabmend.impute.demo import score_against_true_values, write_incomplete_table
lazy from tabmend.tables.api import read_table, write_table
lazy from tabmend.workflows.audit import AuditConfig
lazy from tabmend.workflows.embed import EmbedConfig
lazy from tabmend.workflows.impute import ImputeConfig
lazy from tabmend.workflows.predict import PredictConfig
lazy from tabmend.workflows.split import SplitConfig
lazy from tabmend.workflows.train import TrainConfig


def run_impute_demo(*, seed: options.Seed = 0, device: options.Device = "auto", jobs: options.Jobs = None) -> None:
    """Mask amounts of simulated 3D-printed drug formulations by source, impute them, and print the true error."""
    with stage_demo_files("formulations.csv", "filled.csv", "filled.cells.csv", "impute.html") as paths:
        table, output, _, report = paths
        true_amounts, missing_mask = write_incomplete_table(table, seed)
        print(f"These 3D-printed drug formulations are simulated. In {table}, some studies omit amounts or columns.\n")
        impute(table, config=ImputeConfig(output=output, report=report, seed=seed, device=device, jobs=jobs))
        scores = score_against_true_values(read_table(output), true_amounts, missing_mask)
    template = "Against the true values: R² {r2:.3f}; on non-zero cells R² {r2_used:.3f}, RMSE {rmse_used:.2f} % w/w."
    print(f"\n{escape_unprintable(template.format(**scores))}")


def run_split_demo() -> None:
    """Split 5,000 molecules of the US National Cancer Institute, which RDKit ships, and audit the result."""
    with stage_demo_files("molecules.csv", "molecules_split.csv", "molecules_audit.html") as (table, output, report):
        write_table(load_example_molecules(), table)
        print(f"Wrote {table}. Its label is computed, not measured: whether Crippen's logP is above 3.")
        print(f"\n$ tabmend split {table} -o {output} --stratify lipophilic")
        split(table, config=SplitConfig(output=output, stratify=("lipophilic",)))
        print(f"\n$ tabmend audit {output} --evaluate --compare --report {report}")
        audit(output, config=AuditConfig(evaluate=True, compare=True, report=report))


def run_embed_demo() -> None:
    """Embed 1,797 handwritten digits, which scikit-learn ships, from 64 dimensions into 6."""
    with stage_demo_files("digits.csv", "digits_codes.csv", "digits_codes.html") as (table, output, report):
        write_table(load_digits(as_frame=True).frame.rename(columns={"target": "digit"}), table)
        print(f"$ tabmend embed {table} --dims 6 --label digit -o {output} --report {report}")
        embed(table, config=EmbedConfig(output=output, dims=6, label="digit", report=report))


def run_train_demo() -> None:
    """Classify 569 Wisconsin breast biopsies, which scikit-learn ships, as malignant or benign."""
    dataset = load_breast_cancer(as_frame=True)
    frame = dataset.data.assign(diagnosis=dataset.target_names[dataset.target]).rename_axis("case_id").reset_index()
    names = "biopsies.csv", "biopsies_new.csv", "biopsies.tabmend", "biopsies.html", "biopsies_predicted.csv"
    with stage_demo_files(*names) as (train_table, test_table, model, report, predictions):
        write_table(frame[frame.index % 5 > 0], train_table)
        write_table(frame[frame.index % 5 == 0], test_table)
        print(f"$ tabmend train {train_table} --target diagnosis -o {model} --report {report}")
        train(train_table, config=TrainConfig(target=("diagnosis",), output=model, report=report))
        print(f"\n$ tabmend predict {model} {test_table} -o {predictions}")
        predict(model, test_table, config=PredictConfig(output=predictions))
