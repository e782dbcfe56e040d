import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextpatient.engine import compiler

PROGRAM = """
import logging, numpy as np
from nextpatient.engine import compiler
from nextpatient.engine.probe import entry
logging.basicConfig(level=logging.INFO)
print(entry.sized(10**6)(np.ones(1)))
"""


@pytest.fixture
def run(root, tmp_path):
    """A copy of the package with one small kernel, whose formula is in another file."""
    kernels = tmp_path / "nextpatient" / "engine"
    shutil.copytree(root / "src/nextpatient", kernels.parent, ignore=lambda *_: ["__pycache__"])
    (kernels / "probe.py").write_text(
        "from nextpatient.engine.compiler import Kernel\n"
        "from nextpatient.engine.inner import inner\n"
        "@Kernel\ndef entry(x): return inner(x[0])\n"
    )

    def run(factor, cache, program=PROGRAM):
        (kernels / "inner.py").write_text(
            "from nextpatient.model.marks import formula\n"
            f"@formula\ndef inner(x): return {factor} * x\n"
        )
        variables = os.environ | {"XDG_CACHE_HOME": str(cache), "HOME": str(cache)}
        variables.pop("NUMBA_CACHE_DIR", None)
        command = [sys.executable, "-B", "-c", program]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
        run.log = done.stderr
        return float(done.stdout), "Compiling" in done.stderr

    run.kernels = kernels
    return run


def test_compiles_once_even_in_a_read_only_install_and_never_serves_stale_code(run, tmp_path):
    (run.kernels / "__pycache__").touch()  # Not even root can write into a file.
    assert run(2, tmp_path / "cache") == (2, True)
    without_scipy = f"{PROGRAM}import sys; assert 'scipy.linalg' not in sys.modules"
    assert run(2, tmp_path / "cache", without_scipy) == (2, False)
    assert run(3, tmp_path / "cache") == (3, True)


def test_a_command_that_ends_while_numba_is_loading_exits_cleanly(run, tmp_path):
    program = """
from nextpatient.cli import _tune_process
_tune_process()
import numpy as np
from nextpatient.engine import compiler, probe
compiler.patience = 0
print(probe.entry.sized(1)(np.ones(1)))
import time; time.sleep(0.01)  # For the compiler's thread to begin.
"""
    run(2, tmp_path / "cache")
    assert run(2, tmp_path / "cache", program) == (2, False)


READ_ONLY = """
import tempfile
def refuse(*_, **__): raise PermissionError  # It is how Numba tries a folder, and root passes.
tempfile.TemporaryFile = refuse
"""


def test_a_cache_that_is_read_only_is_used_or_the_log_says_why_not(run, tmp_path):
    assert run(2, tmp_path / "cache") == (2, True)
    assert run(2, tmp_path / "cache", READ_ONLY + PROGRAM) == (2, False)
    elsewhere = "import os; os.environ['NUMBA_CPU_NAME'] = 'generic'"
    assert run(2, tmp_path / "cache", elsewhere + READ_ONLY + PROGRAM) == (2, True)
    assert "for another kind of processor" in run.log
    assert "nowhere to keep machine code" in run.log


def test_runs_with_nowhere_to_cache(run):
    (run.kernels / "__pycache__").touch()
    assert run(2, run.kernels / "__pycache__") == (2, True)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_empty_cache_file_is_written_anew(suffix, run, tmp_path):
    (run.kernels / "__pycache__").touch()
    run(2, tmp_path / "cache")
    [cached] = (tmp_path / "cache").rglob(f"*.{suffix}")
    cached.write_bytes(b"")
    assert run(2, tmp_path / "cache") == (2, True)
    assert run(2, tmp_path / "cache") == (2, False)


def test_small_calls_are_interpreted_while_the_compiler_works(monkeypatch, idle_compiler):
    from nextpatient.engine import machine

    started, finish = threading.Event(), threading.Event()

    def build(*_):
        started.set()
        finish.wait()
        return lambda: "compiled"

    monkeypatch.setattr(machine, "build", build)
    monkeypatch.setattr(compiler, "mode", "auto")
    monkeypatch.setattr(compiler, "patience", 0.0)
    kernel = compiler.Kernel(lambda: "interpreted")
    assert kernel.sized(1)() == "interpreted"
    started.wait()
    assert kernel.sized(1)() == "interpreted"
    finish.set()
    assert kernel.sized(compiler.LARGE_BATCH)() == kernel.sized(1)() == "compiled"


def test_a_process_that_ends_while_compiling_exits_cleanly(tmp_path):
    program = """
import logging, threading
from nextpatient import ConjugateNormalUpdater
begun, handler = threading.Event(), logging.Handler()
handler.emit = lambda record: begun.set()
logging.basicConfig(level=logging.INFO, handlers=[handler])
updater = ConjugateNormalUpdater()
while not begun.is_set():
    updater.update(1.0)
"""
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert not [*tmp_path.rglob("*.nbc")]


def test_the_small_calls_of_a_large_job_wait_for_the_compiler(monkeypatch, idle_compiler):
    from nextpatient.engine import machine

    monkeypatch.setattr(machine, "build", lambda *_: lambda: "compiled")
    monkeypatch.setattr(compiler, "mode", "auto")
    first, second = (compiler.Kernel(lambda: "interpreted") for _ in range(2))
    with compiler.job_of(compiler.LARGE_BATCH):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(first.sized(1)).result() == "interpreted"
        assert second.sized(1)() == "compiled"
