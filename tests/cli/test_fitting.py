"""Commands that save a model while another program writes the same file."""

from pathlib import Path

import pytest

import cfnumba as cf
from tests.cli.program import output, refusal
from tests.samples import stars

FIT = "fit", "ratings.csv", "--model", "baseline"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stars().to_frame().to_csv("ratings.csv", index=False)
    for item in 7001, 7002:
        Path(f"{item}.csv").write_text(f"user,item,rating\n1,{item},4\n2,{item},3\n")


def once_during(monkeypatch, method, interruption):
    usual, waiting = getattr(cf.Baseline, method), [interruption]

    def interrupted(*arguments, **options):
        if waiting:
            waiting.pop()()
        return usual(*arguments, **options)

    monkeypatch.setattr(cf.Baseline, method, interrupted)


def adding(item):
    return "add-items", "model.cfm", "--ratings", f"{item}.csv", "--out", "model.cfm"


def added(path="model.cfm"):
    return {7001, 7002} & set(cf.load_model(path).recommend(3, n=10_000).item)


def test_a_model_that_appears_during_a_fit_is_kept_and_so_is_the_new_one(monkeypatch):
    once_during(monkeypatch, "fit", lambda: cf.ItemMean().fit(stars()).save("model.cfm"))
    assert "saved as model-2.cfm" in refusal(*FIT)
    assert type(cf.load_model("model.cfm")) is cf.ItemMean
    assert type(cf.load_model("model-2.cfm")) is cf.Baseline


def test_of_two_additions_at_once_one_is_refused_and_works_when_run_again(monkeypatch):
    output(*FIT)
    once_during(monkeypatch, "add_items", lambda: output(*adding(7002)))
    assert "Run this again" in refusal(*adding(7001))
    assert added() == {7002}
    output(*adding(7001))
    assert added() == {7001, 7002}
