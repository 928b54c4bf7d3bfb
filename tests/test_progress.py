import threading

import pytest

from cfnumba import progress
from cfnumba.progress import announce, batches, record_stages, show_progress, stage


@pytest.fixture
def terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    return capsys


def test_batches_cover_the_range_once():
    assert list(batches("Work", 5, 2)) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert list(batches("Work", 1, 0)) == [slice(0, 1)]
    assert list(batches("Work", 0, 2)) == []


def test_stages_nest_and_survive_an_abandoned_loop():
    with record_stages() as stages:
        with stage("Outer"):
            next(abandoned := batches("Inner", 5, 1))
        abandoned.close()
        with stage("Next"):
            pass
    assert [(s.name, s.depth) for s in stages] == [("Outer", 0), ("Inner", 1), ("Next", 0)]


def test_compile_time_is_not_counted(monkeypatch):
    monkeypatch.setattr(progress.compile_time, "seconds", 0.0)
    with monkeypatch.context() as patch, record_stages() as stages:
        patch.setattr(progress.time, "perf_counter", iter([100.0, 110.0]).__next__)
        with stage("Fit"):
            progress.compile_time.seconds += 7
    assert stages[0].seconds == 3


def test_nothing_is_shown_unless_asked(terminal):
    with stage("Quiet"):
        announce("Hello")
    assert terminal.readouterr() == ("", "")


def test_labels_are_shown_as_text_on_standard_error(terminal):
    with show_progress(), stage("[bold]x\x1b[9m", 1):
        announce("[red]y\x1b[9m")
    output, errors = terminal.readouterr()
    assert output == "" and "\x1b[9m" not in errors
    assert r"[bold]x\x1b[9m" in errors and r"[red]y\x1b[9m" in errors


def test_nothing_is_redrawn_between_stages(terminal):
    before = set(threading.enumerate())
    with show_progress():
        with stage("First"):
            [redrawing] = set(threading.enumerate()) - before
        redrawing.join(timeout=60)
        assert not redrawing.is_alive()
        with stage("Second"):
            assert "Second" in terminal.readouterr().err
