"""Putting the report together, as HTML, Markdown and LaTeX in which users' text stays text."""

import base64
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from pydantic import JsonValue

from cfnumba.files.writing import OutputFolder, Place
from cfnumba.progress import stage
from cfnumba.runner.records import PROBE_SPLIT
from cfnumba.runner.report import context, figures
from cfnumba.runner.report.charts import Chart, styled, to_pdf, to_png
from cfnumba.runner.report.findings import Findings, comparisons, findings_of, place_of
from cfnumba.runner.report.tables import detail_tables, main_tables
from cfnumba.runner.store import StoredStudy, as_csv, load_study, open_folder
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
    files, findings = _Files(out), findings_of(stored)
    content = _content(stored, findings)
    content["figures"] = shown = []
    with stage("Drawing the figures"):
        for chart in _draw(findings):
            png = to_png(chart.figure)
            names = {"png": files.write(f"figures/{chart.name}.png", png)}
            names["pdf"] = files.write(f"figures/{chart.name}.pdf", to_pdf(chart.figure))
            shown.append({**vars(chart), **names, "base64": base64.b64encode(png).decode()})
    page = files.write("report.html", _render("report.html", content))
    files.write("README.md", _render("README.md", content, page=page))
    if len(tests := comparisons(findings)):
        files.write("comparisons.csv", as_csv(tests))

    content["table_files"] = [
        files.write(f"tables/{table.name}.tex", _render("table.tex", content, table=table))
        for table in main_tables(findings, on_paper=True)
    ]
    cited = references(stored)
    bibliography = cited and files.write("references.bib", cited.encode()).removesuffix(".bib")
    files.write("report.tex", _render("report.tex", content, bibliography=Verbatim(bibliography)))
    files.remove_others("figures/*", "tables/*", "references.bib", "comparisons.csv")
    return out.path / page


def publish_report(folder: Place, to: Place) -> None:
    """Write only what people read of the study in `folder`: its page, figures and summary."""
    stored, files = load_study(folder), _Files(OutputFolder(to))
    files.out.check("summary.csv", "figures/*")
    content = _content(stored, findings := findings_of(stored))
    content["figures"] = [
        {**vars(chart), "png": files.write(f"figures/{chart.name}.png", to_png(chart.figure))}
        for chart in _draw(findings)
    ]
    files.write("README.md", _render("README.md", content, page=None))
    files.write("summary.csv", as_csv(stored.summary()))
    files.remove_others("figures/*.png")


class _Files:
    """The files of one report, which replace those of the last."""

    def __init__(self, out: OutputFolder) -> None:
        self.out, self._written = out, set[Path]()

    def write(self, name: str, content: bytes) -> Verbatim:
        """Returns the name that it got, which is another if the user's own file has this one."""
        self._written.add(path := self.out.write(name, content))
        return Verbatim(path.relative_to(self.out.path).as_posix())

    def remove_others(self, *patterns: str) -> None:
        for pattern in patterns:
            for earlier in set(self.out.path.glob(pattern)) - self._written:
                self.out.remove(earlier)


def notebook_page(stored: StoredStudy, runs: str) -> str:
    """The report's head and tables, and folded away below them the HTML of the `runs`."""
    return _render("notebook.html", _content(stored, findings_of(stored)), runs=runs).decode()


class Gallery(dict[str, Figure]):
    """A study's figures by name."""

    def __init__(self, stored: StoredStudy) -> None:
        super().__init__({chart.name: chart.figure for chart in _draw(findings_of(stored))})

    def _repr_html_(self) -> str:
        images = (base64.b64encode(to_png(figure)).decode() for figure in self.values())
        return "".join(f'<img width="800" src="data:image/png;base64,{each}">' for each in images)


def _draw(findings: list[Findings]) -> list[Chart]:
    """Conditions that differ only in train_size get a curve, and the largest's figures."""
    by_size = defaultdict(list)
    for each in sorted(
        findings, key=lambda each: place_of(each.condition.varied.get("train_size"))
    ):
        by_size[str({**each.condition.varied, "train_size": None})].append(each)
    charts: list[Chart] = []
    with styled():
        for series in by_size.values():
            charts += figures.by_training_size(series)
            for chart in (chart for draw in _FIGURES for chart in draw(series[-1])):
                chart.name, chart.title = series[-1].named(chart.name, chart.title)
                charts.append(chart)
    return charts


def _content(stored: StoredStudy, findings: list[Findings]) -> dict[str, Any]:
    return {
        "study": stored.study,
        # An indented block is literal, so in Markdown the command needs no escaping.
        "command": Verbatim(printable(stored.study.command)),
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
    used = set(_models_in([{"model": run.model, **run.parameters} for run in stored.runs.values()]))
    for each in stored.study.conditions:
        if not each.data.synthetic:
            used.add(
                "netflix" if PROBE_SPLIT in each.split else each.data.name.split("/")[0].lower()
            )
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
