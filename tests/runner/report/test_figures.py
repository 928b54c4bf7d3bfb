import itertools

import pytest

from cfnumba.runner.records import Published
from cfnumba.runner.report import figures
from cfnumba.runner.report.charts import assign_looks, styled
from cfnumba.runner.report.findings import findings_of
from cfnumba.runner.store import load_study
from tests.runner.report.studies import full_run, result, store


@pytest.fixture
def draw(tmp_path):
    """Draws the first figure that some function makes of some results, and returns it."""

    def first_figure(function, results, **study):
        (findings,) = findings_of(load_study(store(tmp_path, results, **study)))
        with styled():
            figure = next(function(findings)).figure
            figure.draw_without_rendering()
        return figure

    return first_figure


def overlap(texts):
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    return any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_no_two_models_look_alike():
    crowd = assign_looks(f"svd {number}" for number in range(100))
    assert len({tuple(look.values()) for look in crowd.values()}) == 100


def test_a_sweep_puts_no_limit_last_and_published_figures_on_their_own_panel(draw):
    rmses = {None: 0.80, 250: 0.84, 1000: 0.82}
    results = [result("mine", [full_run(rmse)], k=k) for k, rmse in rmses.items()]
    paper = Published(
        label="mine", source="s", data="d", parameter="k", values=[250, None], rmse=[0.91, 0.9]
    )
    ours, theirs = draw(figures.sweeps, results, published=[paper]).axes
    assert [label.get_text() for label in ours.get_xticklabels()] == ["250", "1000", "∞"]
    assert list(ours.lines[0].get_ydata()) == [0.84, 0.82, 0.80]
    assert list(theirs.lines[0].get_ydata()) == [0.91, 0.9]
    assert theirs.get_title("left") == "Published, on other data"
    assert ours.lines[0].get_color() == theirs.lines[0].get_color()


def test_a_large_grid_is_drawn_as_its_best_line_with_labels_that_dont_collide(draw):
    grid = itertools.product(range(10, 310, 10), range(5))
    results = [result("svd", [full_run(0.9 + r / 100)], n_factors=n, reg=r) for n, r in grid]
    figure = draw(figures.sweeps, results)
    assert [text.get_text()[:9] for text in figure.legends[0].texts] == ["svd, best"]
    assert set(figure.axes[0].lines[0].get_ydata()) == {0.9}
    assert not overlap(figure.axes[0].get_xticklabels())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", [figures.rmse_by_model, figures.learning_curves])
def test_many_long_names_all_fit(draw, function):
    results = [result(f"{n} {'long ' * 30}", [full_run(0.8 + n / 100)]) for n in range(15)]
    figure = draw(function, results, synthetic=True)
    names = figure.legends[0].texts if figure.legends else figure.axes[0].get_yticklabels()
    assert len(names) == 15
    assert not overlap(names)
    assert all(figure.bbox.contains(*name.get_window_extent().min) for name in names)
    assert figure.get_suptitle() == "Synthetic data"


def test_a_learning_curve_is_the_mean_as_far_as_every_run_went(draw):
    runs = [full_run(0.8, n_epochs=4), full_run(0.9, n_epochs=6, fold=2)]
    (line,) = draw(figures.learning_curves, [result("svd", runs)]).axes[1].lines
    assert list(line.get_xdata()) == [1, 2, 3, 4]
    assert line.get_ydata()[0] == pytest.approx(0.95)


def test_a_band_of_activity_with_one_user_is_left_out(draw):
    run = full_run(0.8, users_by_activity=[10] * 9 + [1])
    (panel,) = draw(figures.rmse_by_activity, [result("svd", [run])]).axes
    assert panel.get_xticklabels()[-1].get_text() == "500–999"


def test_whiskers_of_two_models_stand_apart(draw):
    runs = [full_run(0.8), full_run(0.9, fold=2)]
    results = [result(name, runs, n_factors=n) for name in ("svd", "svdpp") for n in (10, 50)]
    one, other = draw(figures.sweeps, results).axes[0].containers
    assert 0 < other.lines[0].get_xdata()[0] - one.lines[0].get_xdata()[0] < 0.05
