"""The paper's experiment: a grid of denoising autoencoders against KNN and baselines, on the same masked cells."""

from tabmend.study.baselines import baseline_impute
from tabmend.study.comparison import compare
from tabmend.study.grid import Grid
from tabmend.study.knn import knn_impute
from tabmend.study.network import build_network, load_network, predict
from tabmend.study.protocol import Case, Procedure, evaluate, hide_cells
from tabmend.study.results import Results, load_results
from tabmend.study.run import run_study
from tabmend.study.table import StudyTable, load_table
from tabmend.study.training import train_network

__all__ = [
    "Case",
    "Grid",
    "Procedure",
    "Results",
    "StudyTable",
    "baseline_impute",
    "build_network",
    "compare",
    "evaluate",
    "hide_cells",
    "knn_impute",
    "load_network",
    "load_results",
    "load_table",
    "predict",
    "run_study",
    "train_network",
]
