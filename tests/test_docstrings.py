"""`help` is useful for every public class and function."""

import doctest
import inspect
import re
import sys
import types

import pytest

import cfnumba as cf

PUBLIC = {name: getattr(cf, name) for name in cf.__all__}
every_callable = pytest.mark.parametrize(
    "name",
    [
        name
        for name, value in PUBLIC.items()
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception))
    ],
)


@every_callable
def test_each_parameter_is_described_and_the_signature_is_plain(name):
    signature, words = inspect.signature(PUBLIC[name]), re.findall(r"\w+", PUBLIC[name].__doc__)
    assert "Annotated" not in str(signature)
    assert [each for each in signature.parameters if each not in words] == []


@every_callable
def test_it_has_examples_and_they_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", types.ModuleType("example"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    scope = {"cf": cf, "__name__": "example"}
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs=scope):
        runner.run(example)
    assert ">>>" in PUBLIC[name].__doc__ and runner.failures == 0
