import io
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient.errors import InputError

TABLE = pa.table({"value": [4.1, 4.5]})


def test_joined_streams_are_not_taken_for_the_first(load):
    with pa.ipc.new_stream(file := io.BytesIO(), TABLE.schema) as writer:
        writer.write(TABLE)
    assert load(file.getvalue())["value"] == [4.1, 4.5]
    with pytest.raises(InputError, match="goes on after the end of its Arrow stream"):
        load(2 * file.getvalue())


def test_a_page_that_fails_its_checksum_is_refused(load):
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(TABLE, file := io.BytesIO(), **options)
    assert load(file.getvalue())["value"] == [4.1, 4.5]
    with pytest.raises(InputError, match=r"not a whole Parquet file.*checksum"):
        load(file.getvalue().replace(struct.pack("<d", 4.5), struct.pack("<d", 72)))
