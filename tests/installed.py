"""Install cfnumba into a clean environment outside the checkout, and use it there.

python -m tests.installed WHEEL_OR_URL [MORE_FOR_PIP ...]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.manual import PAGES, examples


def check(home):
    programs = home / "env/bin"

    def run(program, *arguments, status=0):
        # With nothing else on the path, there is no compiler to lean on.
        environment = {"PATH": str(programs), "HOME": str(home), "LANG": "C.UTF-8"}
        command = [programs / program, *arguments]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    table = run("cfnumba", "compare", "--out", "compared")
    assert "svdpp" in table and "synthetic" in table and "Compiling" in table
    (page := home / "compared/report.html").unlink()
    run("cfnumba", "report", "compared")
    assert "svdpp" in page.read_text("utf-8")
    assert "score" in run("python", "-c", "\n".join(examples(PAGES[0])))
    assert 'pip install ".[tune]"' in run("cfnumba", "tune", status=2)
    print(table)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)
        install = [Path(folder, "env/bin/pip"), "install", "--quiet", *sys.argv[1:]]
        subprocess.run(install, check=True, env=os.environ | {"PIP_ONLY_BINARY": ":all:"})
        check(Path(folder))
