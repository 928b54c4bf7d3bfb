"""Running the command line inside the test's own process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from cfnumba.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return Outcome(ended.value.code, out.getvalue(), err.getvalue())


def output(*arguments):
    status, out, err = run(*arguments)
    assert status == 0, err
    return out


def records(*arguments):
    return json.loads(output(*arguments, "--format", "json"))


def refusal(*arguments):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    return err
