"""The `nextpatient` command. Each subcommand is a module here, with a click `command`."""

import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence

import click

from nextpatient.cli.terminal import discard_output, prepare_output, printable
from nextpatient.errors import NextpatientError

_COMMANDS = (
    "replay",
    "stream",
    "serve",
    "alarms",
    "rebuild",
    "audit",
    "check",
    "fit",
    "simulate",
    "compare",
    "compile",
)

_EXAMPLES = """\b
Examples:
  nextpatient replay streams/cd4.csv --config configs/cd4.toml
  nextpatient replay lab.xlsx --key analyte --unit unit --out forecasts.parquet
  nextpatient replay --help
"""


class _Commands(click.Group):
    """Imports a command only to run it or to list it, and takes a closed pipe calmly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> int | None:
        try:
            code: int | None = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # The reader has all that it wants, as after `| head`.
            discard_output()
            return 0
        return code


@click.group(
    cls=_Commands,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nextpatient", prog_name="nextpatient")
def nextpatient() -> None:
    """After every patient result: what will the next be, and will it cross the threshold?

    Exit codes: 0 done, 1 a check failed, 2 bad input or usage.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code. A refusal is one message, with no traceback."""
    if arguments is None:
        _tune_process()
        prepare_output()
    log, notices = logging.getLogger("nextpatient"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(notices)
    try:
        code = nextpatient.main(arguments, "nextpatient", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return 2
    except click.Abort:
        return 130
    except NextpatientError as error:
        return _refuse(str(error))
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _refuse("out of memory: split the input, or use fewer keys")
    finally:
        log.removeHandler(notices)
    return code or 0


def _tune_process() -> None:
    """Spare the costs that a process of our own need not pay. A caller's is left as it is."""
    # Nothing here multiplies large matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every package.
    # Imports make many objects and little garbage, and what is left at exit goes with the process.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _WithoutPandas())


class _WithoutPandas:
    """Arrow imports pandas if it can, which is a third of a small job. No command needs it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the nextpatient command does not load pandas", name=name)


def _refuse(message: str) -> int:
    click.echo(f"Error: {printable(message)}", err=True)
    return 2
