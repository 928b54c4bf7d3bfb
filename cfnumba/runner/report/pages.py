"""Putting the report together, as HTML, Markdown and LaTeX."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from cfnumba.files.writing import Place
from cfnumba.progress import stage
from cfnumba.runner.report import context, curves, standings, sweeps
from cfnumba.runner.report.charts import Chart, styled, to_pdf, to_png
from cfnumba.runner.report.escaping import Verbatim, latex, markdown
from cfnumba.runner.report.references import references
from cfnumba.runner.report.results import Findings
from cfnumba.runner.report.tables import detail_tables, main_tables
from cfnumba.runner.store.folder import load_study, open_folder
from cfnumba.runner.store.tables import StoredStudy
from cfnumba.text import printable

# Each yields the figures that the study can support, which may be none.
_FIGURES = (
    standings.rmse_by_model,
    standings.ranking_by_model,
    sweeps.sweeps,
    curves.top_k_curves,
    curves.learning_curves,
    curves.rmse_against_time,
    curves.rmse_by_activity,
)
_FORMATS: dict[str, dict[str, Any]] = {
    "html": {"autoescape": True},
    "md": {"finalize": markdown},
    "tex": {
        "finalize": latex,
        # LaTeX has its own use for braces.
        **{"variable_start_string": "((", "variable_end_string": "))"},
        **{"block_start_string": "<%", "block_end_string": "%>"},
    },
}


def write_report(folder: Place) -> Path:
    """Write a study's pages, figures, LaTeX tables and references again from its stored runs.

    Parameters
    ----------
    folder
        The folder that `run_experiment` or `compare` wrote.

    Returns
    -------
    Path
        The HTML page.
    """
    stored, out = load_study(folder), open_folder(folder)
    out.check("figures/*", "tables/*")
    content, figures, written = _content(stored), [], set()

    def write(name: str, file: bytes) -> Verbatim:
        """Returns the name that it got, which is another if the user's own file has this one."""
        written.add(path := out.write(name, file))
        return Verbatim(path.relative_to(out.path).as_posix())

    with stage("Drawing the figures"):
        for chart in _draw(stored):
            png = to_png(chart.figure)
            files = {"png": write(f"figures/{chart.name}.png", png)}
            files["pdf"] = write(f"figures/{chart.name}.pdf", to_pdf(chart.figure))
            figures.append({**vars(chart), **files, "base64": base64.b64encode(png).decode()})
    content["figures"] = figures
    page = write("report.html", _render("report.html", content))
    # An indented block is literal, so the command is the one thing that needs no escaping.
    command = Verbatim(printable(stored.study.command))
    write("README.md", _render("README.md", content, page=page, command=command))

    content["table_files"] = [
        write(f"tables/{table.name}.tex", _render("table.tex", content, table=table))
        for table in main_tables(Findings(stored), on_paper=True)
    ]
    cited = references(stored)
    bibliography = cited and Verbatim(write("references.bib", cited.encode()).removesuffix(".bib"))
    write("report.tex", _render("report.tex", content, bibliography=bibliography))
    for pattern in "figures/*", "tables/*", "references.bib":
        for earlier in set(out.path.glob(pattern)) - written:
            out.remove(earlier)
    return out.path / page


def notebook_page(stored: StoredStudy, runs: str) -> str:
    """The report's head and tables, and folded away below them the HTML of the `runs`."""
    return _render("notebook.html", _content(stored), runs=runs).decode()


class Gallery(dict[str, Figure]):
    """A study's figures by name."""

    def __init__(self, stored: StoredStudy) -> None:
        super().__init__({chart.name: chart.figure for chart in _draw(stored)})

    def _repr_html_(self) -> str:
        images = (base64.b64encode(to_png(figure)).decode() for figure in self.values())
        return "".join(f'<img width="800" src="data:image/png;base64,{each}">' for each in images)


def _draw(stored: StoredStudy) -> list[Chart]:
    findings = Findings(stored)
    with styled():
        return [chart for draw in _FIGURES for chart in draw(findings)]


def _content(stored: StoredStudy) -> dict[str, Any]:
    findings = Findings(stored)
    return {
        "study": stored.study,
        "setting": context.setting(stored),
        "caveats": context.caveats(stored),
        "provenance": context.provenance(stored),
        "tables": main_tables(findings),
        "details": detail_tables(findings),
    }


def _render(name: str, content: dict[str, Any], **more: Any) -> bytes:
    template = _templates(name.rpartition(".")[2]).get_template(f"{name}.j2")
    return template.render(content, **more).encode()


@cache
def _templates(kind: str) -> Environment:
    layout = dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), True)
    options: dict[str, Any] = layout | _FORMATS[kind]
    return Environment(loader=PackageLoader(__package__), undefined=StrictUndefined, **options)
