"""The service beside the least that any durable service must do, with real syncs."""

import asyncio
import http.client
import io
import itertools
import json
import multiprocessing
import socket
import sqlite3
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.timing import race, table, verdict
from nextpatient import ConjugateNormalUpdater, Store
from nextpatient.service import charts, limits, serve

JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"
ORU = (
    "\x0bMSH|^~\\&|LIS|LAB|||20250304093000||ORU^R01|{0}|P|2.5.1\rPID|1||P{0}\r"
    "OBR|1||O{0}||||20250304081500\rOBX|1|NM|K||4.{0}|mmol/L|||||F\r\x1c\r"
)


def run_service(path, ports):
    def ready(running):
        ports.put((int(running.url.rpartition(":")[2]), running.mllp_port))

    serve(path, port=0, mllp_port=0, ready=ready)


def run_floor(path, ports):
    """FastAPI on Uvicorn, and an asyncio echo on its loop. Each commits one row and no more."""
    import uvicorn
    from fastapi import FastAPI, Request, Response

    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "CREATE TABLE results (body BLOB)"
    )
    app = FastAPI()

    @app.post("/results")
    async def results(request: Request):
        database.execute("INSERT INTO results VALUES (?)", [await request.body()])
        return Response(b"[]", media_type=JSON)

    async def echo(reader, writer):
        while frame := await reader.read(65536):
            database.execute("INSERT INTO results VALUES (?)", [frame])
            writer.write(frame)

    async def main():
        web, mllp = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        await asyncio.start_server(echo, sock=mllp)
        ports.put((web.getsockname()[1], mllp.getsockname()[1]))
        await uvicorn.Server(config).serve([web])

    config = uvicorn.Config(app, log_level="error", access_log=False, timeout_keep_alive=600)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(main())


@contextmanager
def started(target) -> Iterator[tuple[Callable[..., bytes], Callable[[int], bytes]]]:
    """A server in a process of its own, as a function that posts and one that sends HL7."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        ports = context.Queue()
        process = context.Process(target=target, args=(f"{folder}/lab.db", ports))
        process.start()
        try:
            port, mllp_port = ports.get(timeout=300)
            web = http.client.HTTPConnection("127.0.0.1", port)
            with socket.create_connection(("127.0.0.1", mllp_port)) as mllp:
                yield partial(post, web), partial(send, mllp)
        finally:
            process.kill()
            process.join()


def post(connection, body: bytes, content_type: str = JSON, accept: str = JSON) -> bytes:
    connection.request("POST", "/results", body, {"Content-Type": content_type, "Accept": accept})
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, content
    return content


def send(connection, number: int) -> bytes:
    connection.sendall(ORU.format(number).encode())
    reply = b""
    while not reply.endswith(b"\x1c\r"):
        reply += connection.recv(65536)
    return reply


def medians(entrants: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Microseconds for a round trip: the median of 200, in the best of 5 turns."""
    best = dict.fromkeys(entrants, float("inf"))
    for _, (name, trip) in itertools.product(range(5), entrants.items()):
        times = []
        for _ in range(200):
            start = time.perf_counter()
            trip()
            times.append(time.perf_counter() - start)
        best[name] = min(best[name], statistics.median(times) * 1e6)
    return best


def round_trips() -> str:
    numbers = itertools.count()
    with started(run_service) as (ours, our_mllp), started(run_floor) as (floor, floor_mllp):
        plain = b'{"analyte": "Na", "value": 140}'

        def with_id() -> bytes:
            return b'{"analyte": "Cl", "value": 100, "id": "%d"}' % next(numbers)

        assert [json.loads(ours(plain))[0]["n"] for _ in range(500)] == [*range(1, 501)]
        assert b"MSA|AA" in our_mllp(next(numbers))
        times = medians(
            {
                "POST": lambda: ours(plain),
                "POST with an id": lambda: ours(with_id()),
                "MLLP": lambda: our_mllp(next(numbers)),
                "web floor": lambda: floor(plain),
                "echo floor": lambda: floor_mllp(next(numbers)),
            }
        )
    rows = []
    for name in ("POST", "POST with an id", "MLLP"):
        least = times["echo floor" if name == "MLLP" else "web floor"]
        ratio = times[name] / least
        most = 4 if name == "MLLP" else 3
        rows.append([name, times[name], least, ratio, f"{most}: {verdict(ratio <= most)}"])
    return (
        "### One result, there and back\n\nThe median on one kept connection. The floor is an "
        "empty FastAPI endpoint on the same Uvicorn, or for MLLP an asyncio echo, with one SQLite "
        "commit of one row. Both sides sync to disk.\n\n"
        + table(["Door", "nextpatient, µs", "Floor, µs", "Ratio", "At most"], rows)
    )


def bodies(rows: pa.Table) -> dict[str, tuple[bytes, str]]:
    objects = rows.to_pylist()
    pyarrow.csv.write_csv(rows, text := io.BytesIO())
    with pa.ipc.new_stream(binary := io.BytesIO(), rows.schema) as writer:
        writer.write(rows)
    observations = (
        {"resourceType": "Observation", "status": "final", "code": {"text": row["analyte"]}}
        | {"valueQuantity": {"value": row["value"]}}
        for row in objects
    )
    return {
        "JSON array": (json.dumps(objects).encode(), JSON),
        "JSON Lines": ("\n".join(map(json.dumps, objects)).encode(), "application/x-ndjson"),
        "CSV": (text.getvalue(), "text/csv"),
        "Arrow": (binary.getvalue(), ARROW),
        "FHIR": ("\n".join(map(json.dumps, observations)).encode(), "application/fhir+ndjson"),
    }


def batches() -> str:
    random, sizes, figures = np.random.default_rng(1), (20, 10_000, limits.ROWS), {}
    updater = ConjugateNormalUpdater(key="analyte")
    with started(run_service) as (ours, _):
        for size in sizes[::-1]:
            analytes = [f"A{code}" for code in random.integers(20, size=size)]
            rows = pa.table({"analyte": analytes, "value": random.normal(5, 1, size).round(2)})
            for name, (body, kind) in bodies(rows).items():
                answer = json.loads(ours(body, kind))
                expected = updater.update_batch(rows)["upper"].to_pylist()
                assert [row["upper"] for row in answer] == expected
                rounds = 3 if size > 20 else 50
                trip = partial(ours, body, kind, ARROW if kind == ARROW else JSON)
                figures[name, size] = race({name: trip}, rounds)[name] * 1e3
                for _ in range(rounds):
                    updater.update_batch(rows)
    names = dict.fromkeys(name for name, _ in figures)
    return (
        "### Many results in one POST\n\nMilliseconds from sending rows of 20 keys to the end of "
        "the answer, which is Arrow for Arrow and otherwise JSON.\n\n"
        + table(
            ["Format", *(f"{size:,} rows" for size in sizes)],
            ([name, *(figures[name, size] for size in sizes)] for name in names),
        )
    )


def long_histories() -> str:
    """What the page and the actions cost on one stream, which has drifted at its end."""
    rows = []
    for size in (10_000, 1_000_000):
        values = np.random.default_rng(1).normal(140, 3, size) + 6 * (np.arange(size) > size - 50)
        with (
            tempfile.TemporaryDirectory() as folder,
            Store(f"{folder}/lab.db", monitor=True, threshold=145) as store,
        ):
            store.update_batch(values.round())
            alarm_id = store.alarms()["alarm_id"][-1].as_py()

            def draw(last, store=store, size=size):
                with store.review() as review:
                    drawn = charts.chart(review, b"", review.stored.stream(), last)
                assert drawn["total"] == (last or size)

            steps = (
                partial(draw, 200),
                partial(draw, None),
                partial(store.acknowledge, alarm_id),
                partial(store.set_thresholds, threshold=146),
            )
            rows.append([f"{size:,}", *map(milliseconds, steps), megabytes(steps[1])])
    headings = ["Results", "Card", "Whole chart", "Acknowledge", "New threshold", "Chart's MB"]
    return (
        "### The page and its actions on a long history\n\nMilliseconds of CPU for one stream. "
        "Results wait only for a new threshold. The memory is the peak of Python and NumPy.\n\n"
        + table(headings, rows)
    )


def milliseconds(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return (time.process_time() - start) * 1e3


def megabytes(step: Callable[[], object]) -> float:
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def sections() -> Iterator[str]:
    yield round_trips()
    yield batches()
    yield long_histories()
