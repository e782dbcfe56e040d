"""``nextpatient alarms``."""

import http.client
import json
import secrets
import urllib.error
import urllib.request
from functools import partial
from typing import Any
from urllib.parse import quote

import click

from nextpatient.cli.stored import export, read_token
from nextpatient.cli.terminal import printable
from nextpatient.errors import InputError

_EXAMPLES = """\b
Examples:
  nextpatient alarms --store lab.db
  nextpatient alarms acknowledge 3f9a1c07be --note "Running controls" --url http://127.0.0.1:8000
  nextpatient alarms export 3f9a1c07be --store lab.db --out rerun.csv
  nextpatient alarms mark Sodium --note "Lot 2291" --store lab.db
  nextpatient alarms threshold Sodium --threshold 147 --lower-threshold none --store lab.db
"""
_DONE = {
    "acknowledge": "Acknowledged. A drift stands until results recover or the level is accepted.",
    "accept": "Accepted. The present level is now the baseline.",
    "mark": "Marked. The baseline stays.",
    "reset": "Reset. The stream has no baseline until it has learned a new one.",
    "threshold": "Changed. The stream has been learned again under its new limits.",
}
_OPTIONS = {
    "list": ("ended",),
    "export": ("out",),
    "threshold": ("by", "note", "threshold", "lower_threshold"),
}
_WAIT_SECONDS = 600


def _limit(text: str) -> float | str:
    return "none" if text.lower() == "none" else float(text)


@click.command("alarms", epilog=_EXAMPLES)
@click.argument("action", type=click.Choice(["list", *_DONE, "export"]), default="list")
@click.argument("target", nargs=-1)
@click.option("--store", metavar="FILE", help="A store. Only list and export work beside a writer.")
@click.option("--url", metavar="URL", help="A running service, in place of --store.")
@click.option("--token-file", metavar="FILE", help="Its token. By default, NEXTPATIENT_TOKEN.")
@click.option("--all", "ended", is_flag=True, help="List too those that are over and seen to.")
@click.option("--by", metavar="NAME", help="Who is acting. By default, the user's login name.")
@click.option("--note", metavar="TEXT", default="", help="Why.")
@click.option("--threshold", metavar="NUMBER", type=_limit, help="The new upper limit, or none.")
@click.option("--lower-threshold", metavar="NUMBER", type=_limit, help="Likewise the lower one.")
@click.option("--out", metavar="FILE", help="Export here: .csv, .tsv, .jsonl, .parquet or .arrow.")
def command(
    action: str,
    target: tuple[str, ...],
    store: str | None,
    url: str | None,
    token_file: str | None,
    ended: bool,
    by: str | None,
    note: str,
    out: str | None,
    **limits: float | str | None,
) -> None:
    """List alarms, act on them, or export the results to rerun.

    TARGET is an alarm's id for export, and one or more for acknowledge. For the others it is a
    stream's key, with one word for each key column.
    """
    from nextpatient.store.actions import name_given

    if bool(store) == bool(url):
        raise click.UsageError("give either --store, or the --url of a running service")
    _refuse_unused_options(action, served=bool(url))
    if (action == "acknowledge" and not target) or (action == "export" and len(target) != 1):
        raise click.UsageError(
            f"{action} takes the id of an alarm: `nextpatient alarms` lists them"
        )
    door = _Stored(store) if store else _Served(str(url), read_token(token_file))
    if action == "list":
        _show(door.alarms(target), ended)
    elif action == "export":
        export(door.affected(target[0]), out, None, store)
    else:
        fields: dict[str, Any] = {"action": action, "by": name_given(by), "note": note}
        given = {name: limit for name, limit in limits.items() if limit is not None}
        fields |= {name: None if it == "none" else it for name, it in given.items()}
        if action == "acknowledge":
            for alarm_id in target:
                door.act(fields | {"alarm_id": alarm_id})
        else:
            door.act(fields | {"key": [*target]})
        click.echo(_DONE[action], err=True)


def _refuse_unused_options(action: str, served: bool) -> None:
    context = click.get_current_context()
    used = {"action", "target", "store", "url", *_OPTIONS.get(action, ("by", "note"))}
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
        if is_given and name not in used and not (served and name == "token_file"):
            reason = "it needs --url" if name == "token_file" else f"{action} does not use it"
            raise click.UsageError(f"{option.opts[0]} would have no effect here: {reason}")


def _show(alarms: list[dict[str, Any]], ended: bool) -> None:
    shown = [each for each in alarms if ended or each["needs_attention"] or not each["outcome"]]
    for alarm in shown:
        stream = " / ".join(alarm["key"]) or "All results"
        facts = [alarm["outcome"] or "standing"] + ["not acknowledged"] * alarm["needs_attention"]
        facts += [f"acknowledged by {by}"] if (by := alarm["acknowledged_by"]) else []
        line = f"{stream}: {alarm['summary']} ({', '.join(facts)})"
        click.echo(f"{alarm['alarm_id']}  {printable(' '.join(line.split()))}")
    if not shown:
        click.echo("There has been no alarm." if ended else "No alarm stands.", err=True)


class _Stored:
    """The command's work, on a store."""

    def __init__(self, path: str) -> None:
        from nextpatient.store import Store

        self._reader = click.get_current_context().with_resource(Store(path, read_only=True))

    def alarms(self, key: tuple[str, ...]) -> list[dict[str, Any]]:
        from nextpatient.service.board import Board

        alarms = [*Board(self._reader).alarms(key, limit=2**62)[1].to_pylist()]
        if not (alarms or self._reader.stored.anywhere("monitor")):
            raise InputError("this store's monitor is off: `nextpatient rebuild --monitor` sets it")
        return alarms

    def affected(self, alarm_id: str) -> Any:
        return self._reader.affected_batches(alarm_id)

    def act(self, fields: dict[str, Any]) -> None:
        from nextpatient.service.acting import Action
        from nextpatient.store import Store

        with Store(self._reader.path) as store:
            Action.parse(json.dumps(fields)).carry_out(store)


class _NoAnswerError(InputError):
    """A request was sent, and nothing is known of what became of it."""


class _Served:
    """The same work, through a running service."""

    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise click.UsageError("--url is the address of the live page: http://127.0.0.1:8000")
        self._url, self._token = url.rstrip("/"), token

    def alarms(self, key: tuple[str, ...]) -> list[dict[str, Any]]:
        query = "".join(f"&key={quote(part)}" for part in key)
        alarms: list[dict[str, Any]] = []
        while page := json.loads(self._ask(f"alarms?offset={len(alarms)}{query}"))["alarms"]:
            alarms += page
        return alarms

    def affected(self, alarm_id: str) -> Any:
        import pyarrow as pa

        from nextpatient.service.answers import ARROW

        return pa.ipc.open_stream(self._ask(f"alarms/{quote(alarm_id, '')}/affected", Accept=ARROW))

    def act(self, fields: dict[str, Any]) -> None:
        body = json.dumps(fields | {"request_id": secrets.token_hex(16)}).encode()
        send = partial(self._ask, "actions", body, **{"Content-Type": "application/json"})
        try:
            send()
        except _NoAnswerError:
            try:
                send()  # The service does a request only once.
            except InputError as error:
                raise InputError(
                    f"{error}, so this may or may not have been done: the stream's page or "
                    "`nextpatient audit` will say"
                ) from None

    def _ask(self, path: str, body: bytes | None = None, **headers: str) -> bytes:
        request = urllib.request.Request(f"{self._url}/{path}", body, headers)
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=_WAIT_SECONDS) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            if error.code in (502, 504):  # From a proxy, which may have passed the request on.
                raise _NoAnswerError(f"{self._url} did not answer ({error.reason})") from None
            if error.code == 401:
                reason = "it needs its token: give --token-file, or set NEXTPATIENT_TOKEN"
            elif error.headers.get_content_type() == "application/json":
                reason = json.load(error).get("error", error.reason)
            else:
                reason = error.reason
            raise InputError(f"{self._url} refused: {reason}") from None
        except urllib.error.URLError as error:
            raise InputError(f"cannot reach {self._url}: {error.reason}") from None
        except (OSError, http.client.HTTPException) as error:
            raise _NoAnswerError(f"{self._url} did not answer ({error})") from None
