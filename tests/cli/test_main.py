import io
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.cli import facts
from cfnumba.cli.main import main
from tests.cli.program import output, refusal, run
from tests.samples import stars

PROGRAM = [sys.executable, "-c", "from cfnumba.cli.main import main; main()"]
COMMANDS = "compare run tune profile report info fit predict recommend similar explain"


def test_version():
    assert output("--version") == f"cfnumba {cf.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS.split())
def test_every_command_is_listed_and_has_help(command):
    assert f" {command} " in output("--help")
    assert f"cfnumba {command}" in output(command, "--help")


def test_help_imports_nothing_heavy():
    traced = [PROGRAM[0], "-X", "importtime", *PROGRAM[1:], "--help"]
    lines = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pydantic", "numba", "sklearn", "matplotlib"}


def fail_with(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(facts, "gather_facts", fail)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (cf.DataError("[red]Bad\x1b[2J.\n  Mend it."), "[red]Bad\\x1b[2J.\n  Mend it.\n"),
        (OSError(28, "No space left on device", "m.cfm"), "m.cfm: No space left on device.\n"),
        (MemoryError(), "Memory ran out. Use less data or a smaller model, or free memory.\n"),
    ],
)
def test_an_error_is_its_message_alone(monkeypatch, error, message):
    fail_with(monkeypatch, error)
    assert refusal("info", "data") == message


def test_ctrl_c_ends_quietly(monkeypatch):
    fail_with(monkeypatch, KeyboardInterrupt())
    assert run("info", "data")[:2] == (130, "")


def test_a_notice_is_one_line_on_standard_error(tmp_path):
    (tmp_path / "r.csv").write_text("user,item,rating\na,x,1\na,x,5\nb,y,2\n")
    status, out, err = run("info", tmp_path / "r.csv")
    assert status == 0
    assert err.startswith("Note: ")
    assert err.count("\n") == 1
    assert "repeat" in err
    assert "repeat" not in out


@pytest.fixture(scope="module")
def accented(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.cfm"
    cf.Popularity().fit([(f"Zoë {n}", f"Amélie {n % 20}") for n in range(2000)]).save(path)
    return path


def test_a_closed_pipe_ends_quietly(accented):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PROGRAM, "recommend", accented], **pipes) as process:
        assert process.stdout.readline().startswith(b"user")
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_an_ascii_locale(accented):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [*PROGRAM, "recommend", accented, "Zoë 1"]
    done = subprocess.run(command, capture_output=True, env=ascii_only, check=True)
    assert "Amélie".encode() in done.stdout
    assert b"has not seen" not in done.stderr


def printed_under(encoding, monkeypatch, *arguments, is_terminal=False):
    (raw := io.BytesIO()).isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(raw, encoding))
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))
    stream.flush()
    return raw.getvalue()


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_file_gets_utf_8_and_a_terminal_what_it_can_show(accented, monkeypatch, form):
    command = "recommend", accented, "Zoë 1", "--format", form
    assert "Amélie".encode() in printed_under("cp1252", monkeypatch, *command)
    assert rb"Am\xe9lie" in printed_under("ascii", monkeypatch, *command, is_terminal=True)


def test_tuned_settings_are_utf_8_under_a_windows_code_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stars().to_frame().to_csv("données.csv", index=False)
    command = "tune", "données.csv", "--models", "baseline", "--trials", 2
    text = printed_under("cp1252", monkeypatch, *command).decode("utf-8")
    assert not text.isascii() and tomllib.loads(text)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_an_error(accented):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*PROGRAM, "info", accented], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"No space left on device.\n")
