"""``python docs/reference.py`` rewrites the reference's tables of settings and columns."""

import re
from collections.abc import Iterable
from pathlib import Path

from nextpatient.settings import COLUMNS, ReadingSettings, Settings, StreamSettings

PAGE = Path(__file__).with_suffix(".md")


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [header.split(), ["---"] * 3, *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def settings(names: Iterable[str]) -> str:
    def row(name: str) -> tuple[str, str, str]:
        field = Settings.model_fields[name]
        shown = "" if field.default in (None, (), {}) else f"`{field.default}`".lower()
        return f"`{name}`", shown, field.description or ""

    return table("Setting Default Meaning", map(row, names))


def columns(usual: bool) -> str:
    rows = (
        (f"`{name}`", ", ".join(f"`{need}`" for need in column.needs), column.meaning)
        for name, column in COLUMNS.items()
        if column.usual == usual
    )
    return table("Column Needs Meaning", rows)


def rewritten(page: str) -> str:
    others = StreamSettings.model_fields | ReadingSettings.model_fields
    tables = {
        "model": settings(StreamSettings.model_fields),
        "roles": settings(name for name in Settings.model_fields if name not in others),
        "reading": settings(ReadingSettings.model_fields),
        "usual": columns(usual=True),
        "further": columns(usual=False),
    }
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: found[1] + tables[found[2]] + found[3], page)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
