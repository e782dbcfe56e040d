"""Sizes past which input is refused, each well above what laboratories export."""

LINE_BYTES = 2**20
COLUMNS = 2_000
TITLE_ROWS = 100
WORKBOOK_BYTES = 512 * 2**20  # Once unzipped.
DATASET_BYTES = 2**30  # Compressed Dataset-JSON, once decompressed.
WORKBOOK_CELLS = 30_000_000  # From A1 to the last row and column that hold a value.
