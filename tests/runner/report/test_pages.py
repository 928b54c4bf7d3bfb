import base64
import html
import io
import re
import shutil

import matplotlib
import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from cfnumba import DataError, Notice
from cfnumba.runner.records import Claim, Published, Ranking, Step, TopKCurve
from cfnumba.runner.report import write_report
from cfnumba.runner.store import run_file
from tests.runner.report.studies import full_run, make_run, result, store

PAPER = {"source": "Koren (2008)", "data": "the Netflix Quiz set"}


def figures(folder):
    return {path.stem for path in folder.glob("figures/*.png")}


def pages(folder):
    """The HTML page, and the Markdown page as a browser would get it."""
    markdown = MarkdownIt().enable(["table", "strikethrough"])
    page, readme = ((folder / name).read_text("utf-8") for name in ("report.html", "README.md"))
    return page, markdown.render(readme)


def rows(page):
    cells = (re.findall("<td.*?>(.*?)</td>", row) for row in page.split("<tr>"))
    return [[html.unescape(re.sub("</?strong>", "", cell)) for cell in row] for row in cells if row]


def two_models(folder, **changes):
    both = [result("svd", [make_run(0.9)]), result("svdpp", [make_run(0.8)])]
    return store(folder, both, **changes)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    def folds(rmse):
        return [full_run(rmse - 0.01, fold=1), full_run(rmse + 0.01, fold=2)]

    results = [
        result("svd", folds(0.90), n_factors=50),
        result("svd", folds(0.89), n_factors=100),
        result("global-neighborhood", folds(0.88), k=250),
        result("global-neighborhood", folds(0.87), k=None),
        result("baseline", folds(0.95)),
    ]
    published = [
        Published(label="svd", parameter="n_factors", values=[50, 200], rmse=[0.7, 0.6], **PAPER),
        Published(label="CorNgbr", top_k=TopKCurve(ranks=[0, 0.02], shares=[0, 0.3]), **PAPER),
    ]
    folder = store(tmp_path_factory.mktemp("full"), results, published=published)
    assert write_report(folder) == folder / "report.html"
    return folder


def test_a_study_with_everything_gets_every_figure(full):
    by = {f"rmse-by-{what}" for what in ("model", "factors", "k", "activity")}
    assert figures(full) == by | {"time-by-k", "top-k", "learning-curves", "rmse-against-time"}
    assert set(re.findall(r"figures/(.*?)\.png", pages(full)[1])) == figures(full)


def test_the_page_holds_its_figures_and_refers_to_nothing_else(full):
    addresses = re.findall('(?:src|href)="(.*?)"', pages(full)[0])
    assert len(addresses) == len(figures(full))
    assert all(address.startswith("data:image/") for address in addresses)
    embedded = Image.open(io.BytesIO(base64.b64decode(addresses[0].partition(",")[2])))
    with Image.open(full / "figures" / "rmse-by-model.png") as file:
        assert np.array_equal(embedded.convert("RGB"), file.convert("RGB"))


def test_both_pages_give_the_best_first_with_its_spread_and_the_command(full):
    for page in pages(full):
        assert rows(page)[0][:2] == ["global-neighborhood, k=none", "0.8700 ± 0.0141"]
        assert rows(page)[4][0] == "baseline"
        low, high = map(float, rows(page)[4][2].split(" to "))
        assert 0.07 < low < high < 0.09
        assert "cfnumba compare films.csv" in page


def test_published_figures_stand_beside_ours_and_are_marked(full):
    origin = "Koren (2008), the Netflix Quiz set (other data)"
    for page in pages(full):
        assert ["svd, n_factors=50", origin, "0.7000", "0.9000 ± 0.0141"] in rows(page)
        assert ["svd, n_factors=200", origin, "0.6000", ""] in rows(page)
        assert [f"CorNgbr, published in {origin}", "0.000", "", "", "0.300"] in rows(page)


def test_a_report_is_small(full):
    written = [*full.glob("figures/*"), full / "report.html", full / "README.md"]
    assert sum(path.stat().st_size for path in written) < 600_000


def test_a_plain_study_has_one_figure_and_no_caveat(tmp_path):
    write_report(two_models(tmp_path))
    assert figures(tmp_path) == {"rmse-by-model"}
    assert not re.search("<blockquote|[†‡±]|nan", pages(tmp_path)[1])
    assert "<aside" not in pages(tmp_path)[0]


def test_clicks_get_ranking_metrics_in_place_of_rmse(tmp_path):
    results = [
        result(name, [make_run(metrics={"ndcg": ndcg, "precision": 0.25})])
        for name, ndcg in (("popularity", 0.1), ("item-knn", 0.3))
    ]
    write_report(store(tmp_path, results, ranking=Ranking(cutoffs=[10])))
    assert figures(tmp_path) == {"ranking"}
    for page in pages(tmp_path):
        assert rows(page)[0] == ["item-knn", "0.3000", "1"]
        assert rows(page)[2] == ["item-knn", "0.3000", "0.2500"]
        assert "NDCG@10" in page
        assert "RMSE" not in page.partition("base64")[0]


def test_published_ranking_figures_stand_beside_ours_at_their_own_cut_off(tmp_path):
    metrics = {"ndcg@10": 0.1, "recall@10": 0.2, "ndcg@20": 0.3, "recall@20": 0.4}
    paper = {"source": "A", "data": "B", "other_data": False}
    published = [Published(label="ease", n=n, ranking={"recall": 0.5}, **paper) for n in (20, 50)]
    ours = [result("ease", [make_run(metrics=metrics)])]
    write_report(store(tmp_path, ours, ranking=Ranking(cutoffs=[10, 20]), published=published))
    for page in pages(tmp_path):
        assert [row for row in rows(page) if "A, B" in row] == [
            ["ease", "A, B", "0.5000", "0.4000", ""],
            ["ease", "A, B", "", "", "0.5000"],
        ]


def test_a_claim_holds_fails_or_can_t_be_told(tmp_path):
    rmses = {"good": 0.8, "near": 0.8001, "poor": 0.9}
    results = [
        result(name, [full_run(x, n_epochs=1, by_activity=None)]) for name, x in rmses.items()
    ]
    pairs = ("good", "poor"), ("poor", "good"), ("good", "near"), ("good", "left out")
    claims = [Claim(text="<A claim>", better=better, worse=worse) for better, worse in pairs]
    published = [Published(label=name, rmse=[x / 2], **PAPER) for name, x in rmses.items()]
    write_report(store(tmp_path, results, claims=claims, published=published))
    for page in pages(tmp_path):
        assert [row[1] for row in rows(page)[:4]] == ["holds", "fails", "can't tell", "can't tell"]
        assert rows(page)[0][3:5] == ["0.4000 / 0.4500", "0.8000 / 0.9000"]
        assert rows(page)[0][0] == "<A claim>" and "not measured" in rows(page)[3]


def test_every_caveat_is_shown(tmp_path):
    shared = [Step(name="Neighbours", seconds=2, reused=True)]
    kept = make_run(
        0.9, fit_seconds=3, preparation=shared, side_by_side=True, n_test=90, n_unknown=4
    )
    lost = make_run(0.9)
    results = [
        result("svd", [kept, lost]),
        result("svdpp", [make_run(status="failed", problem="It diverged.")]),
        result("time-svdpp", [make_run(status="left out", problem="No times.")]),
    ]
    store(tmp_path, results, synthetic=True, held_out_implicit=True)
    (tmp_path / run_file(lost.key)).unlink()
    write_report(tmp_path)
    for page in pages(tmp_path):
        assert rows(page)[0][-2:] == ["†‡ 3.000", "1 of 2"]
        for words in (
            "Synthetic data",
            "Held-out pairs are in N(u)",
            "svdpp: It diverged.",
            "time-svdpp: No times.",
            "Runs still to do: 1",
            "Timed side by side",
            "4 of the 90 test ratings",
            "shared preparation (Neighbours)",
        ):
            assert words in page


def test_a_study_in_which_everything_failed_still_says_why(tmp_path):
    write_report(store(tmp_path, [result("svd", [make_run(status="failed", problem="No room.")])]))
    assert all("svd: No room." in page for page in pages(tmp_path))
    assert not figures(tmp_path)


@pytest.mark.filterwarnings("error")
def test_users_text_stays_text(tmp_path):
    text = r"_<script>alert(1)</script> | **a** [b](c) $\frac$ `d` &amp; ~~e~~ 映画_"
    results = [result(text, [make_run(0.9 - n / 100)], **{"../x": n}) for n in (1, 2)]
    store(tmp_path, results, title=text, description=text, command=text, split=text, notes=[text])
    write_report(tmp_path)
    assert figures(tmp_path) == {"rmse-by-x"}
    for page in pages(tmp_path):
        assert "<script" not in page
        assert rows(page)[0][0] == f"{text}, ../x=2"
        assert html.unescape(page).count(text) >= 7


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "report.html",
        "figures/rmse-by-model.png",
        "report.tex",
        "tables/results.tex",
        "references.bib",
    ],
)
def test_a_file_of_the_users_own_is_kept(tmp_path, name):
    own = two_models(tmp_path) / name
    own.parent.mkdir(exist_ok=True)
    own.write_text("mine")
    for _ in range(2):
        with pytest.warns(Notice, match=f"{own.stem}-2"):
            write_report(tmp_path)
    assert own.read_text() == "mine"
    assert len(list(own.parent.glob(f"{own.stem}-*"))) == 1


def test_edits_to_an_earlier_report_are_kept(tmp_path):
    write_report(two_models(tmp_path))
    edited = b"My conclusions.\n" + (tmp_path / "README.md").read_bytes()
    (tmp_path / "README.md").write_bytes(edited)
    with pytest.warns(Notice, match="README-2.md"):
        write_report(tmp_path)
    assert (tmp_path / "README.md").read_bytes() == edited


@pytest.mark.filterwarnings("error")
def test_a_new_report_replaces_the_earlier_one_and_its_figures(full, tmp_path):
    folder = shutil.copytree(full, tmp_path / "copy")
    Image.new("RGB", (2, 2)).save(folder / "figures" / "mine.png")
    write_report(two_models(folder, title="Second"))
    assert figures(folder) == {"rmse-by-model", "mine"}
    assert all("Second" in page for page in pages(folder))


def test_the_callers_matplotlib_settings_neither_matter_nor_change(tmp_path):
    expected = write_report(two_models(tmp_path)).read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert write_report(tmp_path).read_bytes() == expected
        assert matplotlib.rcParams["font.size"] == 30


def test_a_folder_with_no_study_is_refused_and_left_alone(tmp_path):
    with pytest.raises(DataError, match="holds no study"):
        write_report(tmp_path)
    assert not list(tmp_path.iterdir())
