"""Putting the report together, as HTML, Markdown and LaTeX in which users' text stays text."""

import base64
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from pydantic import JsonValue

from cfnumba.files.writing import Place
from cfnumba.progress import stage
from cfnumba.runner.report import context, figures
from cfnumba.runner.report.charts import Chart, styled, to_pdf, to_png
from cfnumba.runner.report.findings import Findings
from cfnumba.runner.report.tables import detail_tables, main_tables
from cfnumba.runner.store.folder import StoredStudy, load_study, open_folder
from cfnumba.runner.store.records import PROBE_SPLIT
from cfnumba.text import printable

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)")
_OGONEK = "\u0328"  # The one accent that LaTeX's default fonts lack.
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # After a command, these would be its arguments.
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "-{}"},
    **{"±": r"$\pm$", "−": "$-$", "∞": r"$\infty$", "†": r"\dag{}", "‡": r"\ddag{}"},
    **{sign: sign for sign in "“”‘’–—…ßæÆøØłŁ"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}


class Verbatim(str):
    """Text that goes into a page as it is."""


def markdown(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(str(value)))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(value: Any) -> str:
    if isinstance(value, Verbatim):
        return value
    return re.sub(r"-\{\}(?!-)", "-", "".join(map(_latex_character, printable(str(value)))))


def _latex_character(sign: str) -> str:
    """One that pdfLaTeX would stop at, as in another script, is spelt out as its number."""
    if sign in _LATEX:
        return _LATEX[sign]
    parts = unicodedata.normalize("NFD", sign)
    is_latin = sign < "\u0180" and parts[0].isascii() and _OGONEK not in parts
    return sign if is_latin else f"U+{ord(sign):04X}"


# Each yields the figures that the study can support, which may be none.
_FIGURES = (
    figures.rmse_by_model,
    figures.ranking_by_model,
    figures.sweeps,
    figures.top_k_curves,
    figures.learning_curves,
    figures.rmse_against_time,
    figures.rmse_by_activity,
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
    content, shown, written = _content(stored), [], set()

    def write(name: str, file: bytes) -> Verbatim:
        """Returns the name that it got, which is another if the user's own file has this one."""
        written.add(path := out.write(name, file))
        return Verbatim(path.relative_to(out.path).as_posix())

    with stage("Drawing the figures"):
        for chart in _draw(stored):
            png = to_png(chart.figure)
            files = {"png": write(f"figures/{chart.name}.png", png)}
            files["pdf"] = write(f"figures/{chart.name}.pdf", to_pdf(chart.figure))
            shown.append({**vars(chart), **files, "base64": base64.b64encode(png).decode()})
    content["figures"] = shown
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


def references(stored: StoredStudy) -> str:
    """The entries whose keywords name one of the study's models, or its data."""
    study = stored.study
    used = set(_models_in([{"model": run.model, **run.parameters} for run in stored.runs.values()]))
    if not study.data.synthetic:
        used.add("netflix" if PROBE_SPLIT in study.split else study.data.name.split("/")[0].lower())
    entries = (files(__package__) / "references.bib").read_text("utf-8").strip().split("\n\n")
    keywords = (re.findall(r"keywords = \{(.*)\}", entry)[0].split(", ") for entry in entries)
    cited = (entry for entry, names in zip(entries, keywords, strict=True) if used & set(names))
    return "\n".join(f"{entry}\n" for entry in cited)


def _models_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict):
        yield str(value.get("model"))
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _models_in(inner)
