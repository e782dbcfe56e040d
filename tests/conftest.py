import gc
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from nextpatient.cli import main
from nextpatient.engine import compiler

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
compiler.patience = 2  # Tests use many variants briefly, and each takes as long to compile.
gc.set_threshold(200_000)  # As in the command: imports and the compiler make few cycles.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile NumPy and SciPy.


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(params=["interpreted", "compiled"])
def engine(request, monkeypatch):
    """Runs a test once on each way of running the kernels."""
    monkeypatch.setattr(compiler, "mode", request.param)


@pytest.fixture
def idle_compiler():
    """Waits for whatever earlier tests left compiling in the background."""
    for thread in threading.enumerate():
        if thread.name == "nextpatient-compiler":
            thread.join()


@pytest.fixture
def command(capfd):
    """Runs the command in this process."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run


def pytest_make_parametrize_id(val, argname):
    """Files would give long ids, and with a time in them each worker would name them otherwise."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests need the same kernels, so one worker runs them all and compiles those once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
