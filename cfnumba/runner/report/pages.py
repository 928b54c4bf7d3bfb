"""Putting the report together."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cfnumba.progress import stage
from cfnumba.runner.report import context, curves, standings, sweeps, tables
from cfnumba.runner.report.charts import Chart, Findings
from cfnumba.runner.report.results import gather_results
from cfnumba.runner.report.style import styled, to_png
from cfnumba.runner.store.folder import load_study, open_folder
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
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)")


def write_report(folder: str | os.PathLike[str]) -> Path:
    """Write report.html, README.md and figures/ into a study's folder. Returns the HTML page."""
    stored, out = load_study(folder), open_folder(folder)
    findings = Findings(stored.study, gather_results(stored))
    charts = _draw(findings)
    pngs = {each.name: to_png(each.figure) for each in charts}
    files = [out.write(f"figures/{name}.png", png) for name, png in pngs.items()]
    content = {
        "study": stored.study,
        "data": stored.study.data.describe(),
        "split": context.describe_split(stored),
        "caveats": context.caveats(stored),
        "provenance": context.provenance(stored),
        "results": tables.results_table(findings),
        "published": tables.published_table(findings),
        "top_k": tables.top_k_table(findings),
        "differences": tables.differences_table(findings),
        "parameters": tables.parameters_table(findings),
        "embedded": {name: base64.b64encode(png).decode() for name, png in pngs.items()},
        "figures": list(zip(charts, files, strict=True)),
    }
    page = out.write("report.html", _render_html(content))
    out.write("README.md", _render_markdown(content | {"page": page.name}))
    for earlier in set(out.path.glob("figures/*")) - set(files):
        out.remove(earlier)
    return page


def _draw(findings: Findings) -> list[Chart]:
    charts: list[Chart] = []
    with stage("Drawing the report", len(_FIGURES)) as advance, styled():
        for draw in _FIGURES:
            charts += draw(findings)
            advance(1)
    return charts


def _render_html(content: dict[str, Any]) -> bytes:
    return _templates(autoescape=True).get_template("report.html.j2").render(content).encode()


def _render_markdown(content: dict[str, Any]) -> bytes:
    # An indented block is literal, so the command is the one thing that needs no escaping.
    command = _Verbatim(printable(content["study"].command))
    template = _templates(finalize=_escape_markdown).get_template("README.md.j2")
    return template.render(content, command=command).encode()


def _templates(**escaping: Any) -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        **escaping,
    )


class _Verbatim(str):
    """Text that goes into Markdown as it is."""


def _escape_markdown(value: Any) -> str:
    if isinstance(value, _Verbatim):
        return value
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(str(value)))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
