"""Every example in the manual runs, and prints what the manual says."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import reference
from nextpatient import Settings
from nextpatient.settings import COLUMNS, STATUSES
from tests.service.conftest import Service

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
URL = "http://127.0.0.1:8000"
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_console(block, names, request):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, shown in COMMAND.findall(block):
        if command.endswith(" &"):  # The service, which takes a free port for the rest of the page.
            pytest.importorskip("fastapi")
            service = Service(*command.partition(" --store ")[2].split()[:-1])
            request.addfinalizer(service.close)
            names["url"] = service.url
            continue
        done = subprocess.run(
            command.removeprefix("uv run --no-dev ").replace(URL, names.get("url", URL)),
            shell=True,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        refused = "Error: " in shown
        assert done.returncode in ([2] if refused else [0, 1] if " check " in command else [0]), (
            done.stderr
        )
        assert "Traceback" not in done.stderr
        printed = " ".join((done.stdout + done.stderr).split())
        for line in shown.splitlines():
            for piece in re.split(r"\.\.\.|…", line):
                assert " ".join(piece.split()) in printed


def run_python(block, names, page):
    if block.startswith(">>>"):
        example = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert runner.run(example, clear_globs=False).failed == 0
        names.update(example.globs)
    else:
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch, request):
    if page.name == "spark.md":
        pytest.skip("tests/spark runs this page")
    for folder in ("streams", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "console":
            run_console(block, names, request)
        else:
            run_python(block, names, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_is_up_to_date():
    page = reference.PAGE.read_text(encoding="utf-8")
    assert page == reference.rewritten(page), "run python docs/reference.py"
    assert [
        name for name in (*Settings.model_fields, *COLUMNS, *STATUSES) if name not in page
    ] == []
