"""A checkpoint from any release carries on as an unbroken run would."""

import shutil

import pytest

from nextpatient import ConjugateNormalUpdater
from nextpatient.spark import checkpoint_state
from tests.released.checkpoints.make import HERE, ROWS, SETTINGS, results, run
from tests.released.test_released import CONJUGATE, RELEASED, rows

pytestmark = pytest.mark.xdist_group("spark")


@pytest.mark.parametrize("version", RELEASED)
def test_checkpoint(spark, tmp_path, version):
    shutil.unpack_archive(HERE / f"{version}.zip", tmp_path)
    assert checkpoint_state(spark, tmp_path).forecasts()["n"].to_pylist() == [ROWS / 3] * 3
    everything = results(spark.range(2 * ROWS).toDF("value")).toArrow()
    expected = ConjugateNormalUpdater(**SETTINGS).update_batch(everything)[ROWS:]
    found = run(spark, tmp_path)
    assert found.select(CONJUGATE).to_pylist() == rows(expected.select(CONJUGATE))
    assert found["drift"][-3:].to_pylist() == ["mean_up"] * 3
