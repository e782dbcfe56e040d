"""`serve`: what the command of that name does."""

import logging
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from nextpatient.errors import SettingsError
from nextpatient.jobs.warming import warm_up
from nextpatient.service.access import Access
from nextpatient.store import Store
from nextpatient.updater.roles import role_columns

_EXTRA = ("apprise", "fastapi", "httptools", "prometheus_client", "uvicorn")
# These name one quantity or are in its units, so they could not serve every analyte.
_OF_ONE_QUANTITY = {
    "value",
    "threshold",
    "lower_threshold",
    "valid_range",
    "prior_mean",
    "prior_mixture",
}
_OF_ONE_QUANTITY |= {"variance", "variance_guess"}
_MONITOR_OR_MIXTURE = ("monitor", "prior_mixture", "robust_weight")  # A mixture has no monitor.

_log = logging.getLogger("nextpatient")


class Running(NamedTuple):
    """Where a service listens, and a function that stops it as SIGTERM would."""

    url: str
    mllp_port: int | None
    stop: Callable[[], None]


def serve(
    store: str | os.PathLike[str],
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    mllp_port: int | None = 2575,
    mllp_allow: Sequence[str] = (),
    token: str | None = None,
    notify: Sequence[str] = (),
    start_from: str | os.PathLike[str] | None = None,
    ready: Callable[[Running], object] | None = None,
    **settings: Any,
) -> None:
    """Take results over HTTP and MLLP, and show them on a live page, until SIGTERM or SIGINT.

    Parameters
    ----------
    store : path
        A new one is keyed by `analyte`, unless `key` says otherwise or a setting such as
        `threshold` describes a single quantity.
    host : str
        The address to listen on. Any but loopback needs `token`, and `mllp_allow` for MLLP.
    port, mllp_port : int
        0 takes any free port. An `mllp_port` of None turns MLLP off.
    mllp_allow : sequence of str
        The addresses or networks that may send MLLP.
    token : str, optional
        What HTTP clients must send, as ``Authorization: Bearer TOKEN``.
    notify : sequence of str
        The Apprise URLs to tell of each new alarm.
    start_from, **settings
        As for `Store`.
    ready : callable, optional
        Called with a `Running` once connections are taken.

    Examples
    --------
    >>> import pytest, tempfile
    >>> _ = pytest.importorskip("fastapi")
    >>> def ready(running):
    ...     print(running.url.rpartition(":")[0])
    ...     running.stop()
    >>> serve(tempfile.mkdtemp() + "/lab.db", port=0, mllp_port=None, ready=ready)
    http://127.0.0.1
    """
    if not all(map(find_spec, _EXTRA)):
        raise SettingsError(
            "serve needs its extra: in a clone, `uv run --extra serve` or `pip install '.[serve]'`"
        )
    access = Access(host, token, mllp_allow, mllp=mllp_port is not None)
    from nextpatient.service.intake import Intake
    from nextpatient.service.notifying import Notifier, recipients
    from nextpatient.service.server import Server

    senders = recipients([notify] if isinstance(notify, str) else notify)
    if not (start_from or (Path(store).exists() and Path(store).stat().st_size)):
        settings = _for_a_new_store(settings) | settings
    with ExitStack() as stack:
        http, mllp = stack.enter_context(access.listen(port, "--port")), None
        if mllp_port is not None:
            mllp = stack.enter_context(access.listen(mllp_port, "--mllp-port"))
        opened = stack.enter_context(Store(store, start_from=start_from, clinical=True, **settings))

        if senders and not opened.stored.anywhere("monitor"):
            raise SettingsError(
                "--notify tells of alarms, and the monitor is off: give a new store --monitor, or "
                "run `nextpatient rebuild --monitor`"
            )

        def announce() -> None:
            url = f"http://{_place(http)}"
            _log.info(f"Serving {store} at {url}" + (f" and MLLP {_place(mllp)}" if mllp else ""))
            _log.info(_fields(opened))
            if not access.loopback:
                _log.warning("Nothing is encrypted: use a private network or a TLS proxy.")
            if senders:
                notifier.start()
            if ready:
                ready(Running(url, mllp.getsockname()[1] if mllp else None, stop))

        def stop() -> None:
            server.should_exit = True

        intake = stack.enter_context(closing(Intake(opened)))
        warm_up(opened.settings, intake.bodies.columns or opened.settings.emitted, stored=True)
        if senders:
            notifier = stack.enter_context(closing(Notifier(opened, senders)))
            intake.metrics.undelivered.set_function(lambda: bool(notifier.failing))
        server = Server(intake, access, mllp, announce)
        server.run([http])


def _for_a_new_store(settings: dict[str, Any]) -> dict[str, Any]:
    """Where the columns of clinical results, which are the default, would not suit."""
    if key := settings.get("key"):
        # Other keys may be patients, and a monitor's memory for patients is large.
        names = [key] if isinstance(key, str) else key
        return {} if "analyte" in names and "patient" not in names else {"patient": None}
    return (
        {"key": ()} if _OF_ONE_QUANTITY & settings.keys() and not settings.get("overrides") else {}
    )


def _place(listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _fields(store: Store) -> str:
    settings = store.settings
    needed = [*settings.key, settings.value or "value"]
    off = f" The monitor is off: `nextpatient rebuild --store {store.path.name} --monitor` sets it."
    others = [name for name in role_columns(settings) if name not in needed]
    return (
        f"POST /results takes the field{'s' * (len(needed) > 1)} {', '.join(needed)}"
        + (f", and if present {', '.join(others)}." if others else ".")
        + ("" if settings.key else " All results are one stream, as there is no --key.")
        + ("" if any(map(settings.anywhere, _MONITOR_OR_MIXTURE)) else off)
    )
