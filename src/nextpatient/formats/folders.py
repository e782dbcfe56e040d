"""Folders of Parquet files, with any partitions in their paths, as in site=A/part-0.parquet."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from nextpatient.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def files_in(folder: Path) -> list[Path]:
    """The data files in and below a folder, in the order of their paths, with 2 before 10."""
    from pyarrow import dataset

    for log, kind in _TABLE_LOGS.items():
        if (folder / log).exists():
            raise InputError(
                f"{folder} is a {kind} table, whose folder also holds rows that were deleted or "
                "replaced: export its present rows as Parquet"
            )
    root = folder.absolute()
    found = dataset.dataset(os.fspath(root), pa.schema([]), "parquet").files
    if not found:
        raise InputError(f"{folder} is a folder with no Parquet files in it: name the files")
    return [
        folder / each for each in sorted((Path(f).relative_to(root) for f in found), key=_place)
    ]


def partitions_of(path: Path) -> dict[str, str | None]:
    """The columns that the folders above a file stand for. They are text, so 007 stays 007.

    Examples
    --------
    >>> partitions_of(Path("lab/site=007/unit=g%2FL/part-0.parquet"))
    {'site': '007', 'unit': 'g/L'}
    """
    pairs = (folder.split("=", 1) for folder in path.parts[:-1] if "=" in folder[1:])
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def _place(path: Path) -> list[list[str | int]]:
    pieces = (re.split(r"([0-9]+)", unquote(part)) for part in path.parts)
    return [[int(p) if at % 2 else p for at, p in enumerate(each)] for each in pieces] + [
        [str(path)]
    ]
