"""Regenerate docs/images from the commands' reports. study.png is a figure of `study.py protocols`."""

import base64
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from check import inject_errors
from common import DATA_DIRECTORY, load_ingredients, load_property_table, run_tabmend

from tabmend.impute.simulate import lost_by_sources

IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
# For each image: the command, its report, and the prefix of the figure's caption.
FIGURES = {
    "impute": ("impute tablets.csv -o out.csv --report impute.html", "impute.html", "Masked cells"),
    "check": ("check glasses.csv -o out.csv --report check.html", "check.html", "A score"),
    "train": ("train adult.csv --target income -o model --report train.html", "train.html", "Positive class"),
    "numbers": ("train tg.csv --target tg_k -o model --report numbers.html", "numbers.html", "On the right"),
    "embed": ("demo embed", "tabmend-demo/digits_codes.html", "The embedding"),
    "split": ("demo split", "tabmend-demo/molecules_audit.html", "Each held-out"),
}


def write_inputs() -> None:
    tablets = load_ingredients("tablets")
    articles = pd.read_csv(DATA_DIRECTORY / "formulations" / "tablets.csv")["article"]
    masked_tablets = tablets.mask(lost_by_sources(tablets.to_numpy(), articles, some=0.25, every=0, silent=0, seed=1))
    pd.concat([masked_tablets, articles], axis=1).to_csv("tablets.csv", index=False)
    corrupted_glasses, _ = inject_errors(load_ingredients("glasses_small"), seed=11)
    corrupted_glasses.to_csv("glasses.csv", index=False)
    pd.read_csv(DATA_DIRECTORY / "tables" / "adult.csv").head(3000).to_csv("adult.csv", index=False)
    load_property_table("glass_tg")[0].to_csv("tg.csv", index=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        for name, (command, report, caption_prefix) in FIGURES.items():
            run_tabmend(*command.split())
            figures = re.findall(r'base64,([^"]+)".*?<figcaption>(.*?)<', Path(report).read_text("utf-8"), re.DOTALL)
            image = next(image for image, caption in figures if caption.startswith(caption_prefix))
            (IMAGE_DIRECTORY / f"{name}.png").write_bytes(base64.b64decode(image))
