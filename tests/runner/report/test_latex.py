import re
import shutil
import subprocess

import pytest

from cfnumba.models.registry import MODELS
from cfnumba.runner.records import DataSummary
from cfnumba.runner.report import write_report
from cfnumba.runner.report.findings import findings_of
from cfnumba.runner.report.pages import latex, references
from cfnumba.runner.report.tables import main_tables
from cfnumba.runner.store import load_study
from tests.runner.report.studies import full_run, make_run, result, store

LABELS = ["a_b & 50%", r"[x] \input{y} $z^2$ #1 ~<>", "λ -- Zoë 映"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    runs = (full_run(rmse, n_epochs=1, by_activity=None) for rmse in (0.8, 0.8001, 0.9))
    results = [result(label, [run]) for label, run in zip(LABELS, runs, strict=True)]
    results.append(result("svd", [make_run(1.0)]))
    folder = store(tmp_path_factory.mktemp("paper"), results, title=LABELS[1], notes=LABELS)
    write_report(folder)
    return folder


def test_the_best_is_bold_and_only_the_significantly_worse_is_starred(folder):
    table = (folder / "tables/results.tex").read_text("utf-8")
    cells = [line.split(" & ")[1] for line in table.split("\\midrule\n")[1].splitlines()[:3]]
    assert cells == [r"\textbf{0.8000}", "0.8001", r"0.9000\rlap{$^*$}"]
    assert r"a\_b \& 50\%" in table


def test_each_figure_is_also_a_vector_file_with_fonts_that_publishers_take(folder):
    drawn = [png.with_suffix(".pdf").read_bytes() for png in folder.glob("figures/*.png")]
    assert drawn and not any(b"/Subtype /Image" in pdf or b"/Type3" in pdf for pdf in drawn)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_report_compiles_with_any_character_in_it(folder):
    every = " ".join(latex(chr(code)) for code in [*range(0x400), *range(0x2000, 0x2030)])
    source = (folder / "report.tex").read_text("utf-8")
    (folder / "paper.tex").write_text(
        source.replace("\\maketitle", f"\\maketitle {every}"), "utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def cited(folder, results, name="films.csv"):
    counts = {"n_ratings": 1, "n_implicit": 0, "n_users": 1, "n_items": 1}
    data = DataSummary(name=name, synthetic=False, **counts)
    store(folder, results, data=data)
    return re.findall(r"@\w+\{([a-z]+\d+)", references(load_study(folder)))


def test_the_references_are_those_of_the_models_inner_ones_too_and_of_the_data(tmp_path):
    blend = result("blend", [make_run(0.9)], members=[{"model": "slope-one"}])
    assert cited(tmp_path, [blend], "ml-100k/u.data") == ["lemire2005", "harper2015"]


def test_every_model_from_a_paper_has_a_reference(tmp_path):
    uncited = {name for name in MODELS if not cited(tmp_path, [result(name, [make_run(0.9)])])}
    assert uncited <= {
        "item-mean",
        "popularity",
        "random-rating",
        "blend",
        "recommender",
        "transitions",
    }


def test_a_model_that_finished_only_the_easy_fold_gets_no_better_one_starred(tmp_path):
    lucky = result("lucky", [full_run(0.85), make_run(status="failed", fold=2)])
    better = result("better", [full_run(0.8), full_run(1.0, fold=2)])
    findings = findings_of(load_study(store(tmp_path, [lucky, better])))
    (table, *_) = main_tables(findings, on_paper=True)
    assert not any(cell.is_starred for row in table.rows for cell in row)
    assert [row[table.headings.index("Runs")].text for row in table.rows] == ["1 of 2", "2 of 2"]
