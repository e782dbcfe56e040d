"""``nextpatient compile``."""

import click

_EXAMPLES = """\b
Examples:
  nextpatient compile
  NUMBA_CACHE_DIR=/opt/cache NUMBA_CPU_NAME=generic nextpatient compile
"""


@click.command("compile", epilog=_EXAMPLES)
def command() -> None:
    """Compile everything now, as when building an image, so that no job waits for it.

    The machine code is kept beside the package, or in NUMBA_CACHE_DIR, and may then be read-only.
    It is for this kind of processor, unless NUMBA_CPU_NAME=generic is set here and where it runs.
    """
    from nextpatient.jobs.warming import compile_all

    compile_all()
    click.echo("Everything is compiled.", err=True)
