"""The commands that describe what is already there: info and report."""

from pathlib import Path
from typing import Annotated

import typer

from cfnumba.cli.options import (
    Data,
    FeatureTables,
    Format,
    OutputFormat,
    Reading,
    Titles,
    reads_features,
    reads_ratings,
)
from cfnumba.cli.output import print_frame
from cfnumba.cli.queries import Code
from cfnumba.text import printable


@reads_ratings
@reads_features
def info(
    data: Data,
    *,
    titles: Titles = None,
    code: Code = None,
    form: OutputFormat = Format.TABLE,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Show what is read from DATA: columns, counts, scale and density.

    DATA may also be a model file.
    """
    import pandas as pd

    from cfnumba.cli.facts import gather_facts, in_words
    from cfnumba.cli.serving import run_code
    from cfnumba.files.tables.titles import read_titles

    run_code(code)
    facts = gather_facts(data, reading, features, read_titles(titles) if titles else {})
    if form != Format.TABLE:
        print_frame(pd.DataFrame([facts]), form)
        return
    rows = [
        (name.replace("_", " "), in_words(name, value))
        for name, value in facts.items()
        if value is not None and (name, value) != ("synthetic", False)
    ]
    print_frame(pd.DataFrame(rows, columns=["fact", "value"]))


def report(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder that `run` or `compare` wrote.")
    ],
) -> None:
    """Write a study's HTML page, Markdown page and figures again."""
    from cfnumba.runner.report import write_report

    print(printable(str(write_report(folder))))
