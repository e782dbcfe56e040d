"""``python -m tests.released.checkpoints.make`` adds a Spark checkpoint in today's format.

Each was made by the release that wrote its format, and has had one micro-batch.
"""

import shutil
import tempfile
from pathlib import Path

from nextpatient.spark import forecast
from nextpatient.updater.serial import VERSION

HERE = Path(__file__).parent
ROWS = 600
SETTINGS = {"key": "analyte", "threshold": 12, "monitor": True}


def results(numbers):
    """Synthetic results for a frame of numbers. They rise by 30 in the second micro-batch."""
    return numbers.selectExpr(
        "value AS seq",
        "concat('K', value % 3) AS analyte",
        f"double(1 + value * 7919 % 101 / 10 + IF(value < {ROWS + 150}, 0, 30)) AS value",
    )


def run(spark, checkpoint):
    """Take the next micro-batch, and return its rows."""
    source = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", ROWS).load()
    found = []
    writer = forecast(results(source), buckets=2, **SETTINGS).writeStream.trigger(once=True)
    writer = writer.foreachBatch(lambda rows, _: found.append(rows.toArrow()))
    writer.start(checkpointLocation=str(checkpoint)).awaitTermination()
    return found[0].sort_by("seq")


if __name__ == "__main__":
    from pyspark.sql import SparkSession

    if (HERE / f"{VERSION}.zip").exists():
        raise SystemExit(f"Version {VERSION} has its checkpoint, and it must not change.")
    with tempfile.TemporaryDirectory() as folder:
        run(SparkSession.builder.config("spark.sql.shuffle.partitions", 2).getOrCreate(), folder)
        shutil.make_archive(HERE / str(VERSION), "zip", folder)
