import os
import subprocess
import sys

import pytest

from nextpatient.cli.terminal import WindowsPipe


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    (path := tmp_path / "in.csv").write_text("k,value\nКалий,1\nКалий,2\n", encoding="utf-8")
    command = [sys.executable, "-m", "nextpatient", "check", path, "--key", "k"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, env=environment)
    assert b"Traceback" not in done.stderr
    assert "Калий" in (done.stdout + done.stderr).decode()


@pytest.mark.skipif(not hasattr(os, "eventfd"), reason="needs a file that refuses with EINVAL")
def test_the_error_that_windows_gives_for_a_closed_pipe_is_a_broken_pipe():
    with WindowsPipe(os.eventfd(0), "w") as pipe, pytest.raises(BrokenPipeError):
        pipe.write(b"x")
