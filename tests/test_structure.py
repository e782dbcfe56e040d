import ast
import graphlib
import subprocess
import sys

from nextpatient import Settings
from nextpatient.settings import Keywords


def test_no_files_import_each_other_even_for_types(root):
    files = {
        ".".join(path.relative_to(root / "src").with_suffix("").parts): path
        for path in root.glob("src/**/*.py")
    }
    imports = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                places = (f"{node.module}.{alias.name}", node.module)
                options = [each for place in places for each in (place, f"{place}.__init__")]
                imports[name].update([each for each in options if each in files][:1])
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(files)


def test_type_checkers_know_every_setting():
    assert Keywords.__annotations__.keys() == Settings.model_fields.keys()


def test_mypy_rejects_a_misspelt_setting(root, tmp_path):
    program = """
from nextpatient import ConjugateNormalUpdater
chance: float | None = ConjugateNormalUpdater(threshold=0.3).update(1).p_exceed
ConjugateNormalUpdater(treshold=0.3)
"""
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    (tmp_path / "program.py").write_text(program)
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    [error] = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert 'Unexpected keyword argument "treshold"' in error
