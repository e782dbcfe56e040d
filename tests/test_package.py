import subprocess
import sys
import tomllib

import pytest

import nextpatient


def test_the_version_is_the_projects(root):
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    assert nextpatient.__version__ == project["version"]


def test_a_misspelt_name_is_no_attribute():
    with pytest.raises(AttributeError, match="ConjugateNormalUpdatr"):
        _ = nextpatient.ConjugateNormalUpdatr


def test_mypy_knows_every_public_name_and_no_other(root, tmp_path):
    names = [*nextpatient.__all__, "__version__.upper()", "ConjugateNormalUpdatr"]
    program = tmp_path / "program.py"
    program.write_text("import nextpatient\n" + "".join(f"nextpatient.{n}\n" for n in names))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    [error] = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert 'has no attribute "ConjugateNormalUpdatr"' in error
