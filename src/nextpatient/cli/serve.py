"""``nextpatient serve``."""

from functools import partial
from typing import Any

import click

from nextpatient.cli.flags import Command, with_given
from nextpatient.cli.stored import read_token

_EXAMPLES = """\b
Examples:
  nextpatient serve --store lab.db
  nextpatient serve --store lab.db --config configs/laboratory.toml --monitor
  nextpatient serve --store lab.db --host 10.1.2.3 --token-file token --mllp-allow 10.1.2.0/24
"""
_UNUSED = {"input_format": "each body has its Content-Type", "sheet": "it takes no workbooks"}
_PORT = click.IntRange(0, 65535)


@click.command("serve", cls=Command, epilog=_EXAMPLES)
@click.option("--store", metavar="FILE", required=True, help="Keep results and state here.")
@click.option("--start-from", metavar="STATE", help="Start a new store from a saved updater.")
@click.option(
    "--host", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="Listen here."
)
@click.option("--port", metavar="PORT", type=_PORT, default=8000, help="For HTTP. Default 8000.")
@click.option("--mllp-port", metavar="PORT", type=_PORT, default=2575, help="Default 2575.")
@click.option("--no-mllp", is_flag=True, help="Take HTTP only.")
@click.option(
    "--mllp-allow",
    metavar="NETWORK",
    multiple=True,
    help="Address or network that may send MLLP. Repeat for several.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    help="File of the token that HTTP clients must send. By default, NEXTPATIENT_TOKEN holds it.",
)
@click.option(
    "--notify",
    metavar="URL",
    multiple=True,
    envvar="NEXTPATIENT_NOTIFY",
    help="Tell this Apprise address of each new alarm. By default, NEXTPATIENT_NOTIFY holds them.",
)
@partial(with_given, unused=_UNUSED)
def command(
    store: str, token_file: str | None, no_mllp: bool, given: dict[str, Any], **options: Any
) -> None:
    """Take results by HTTP and MLLP, and show them live.

    Each is answered only once it is on disk. Any address but loopback needs a token, and for MLLP
    a list of senders.
    """
    from nextpatient.service import serve

    if no_mllp:
        source = click.get_current_context().get_parameter_source
        for name in ("mllp_port", "mllp_allow"):
            if source(name) != click.core.ParameterSource.DEFAULT:
                flag = f"--{name.replace('_', '-')}"
                raise click.UsageError(f"{flag} would have no effect here: --no-mllp is given")
        options["mllp_port"] = None
    serve(store, token=read_token(token_file), **options, **given)
