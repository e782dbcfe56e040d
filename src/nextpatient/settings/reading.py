"""Settings that say how a file is written, where the file itself leaves room for doubt."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

InputFormat = Literal[
    "csv", "tsv", "xlsx", "json", "jsonl", "parquet", "arrow", "xpt", "dataset-json", "hl7", "fhir"
]

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "semicolon": ";", "comma": ","}


class ReadingSettings(BaseModel):
    """How to read files. None of these changes the model."""

    model_config = ConfigDict(defer_build=True)

    input_format: InputFormat | None = Field(
        None, description="Format of the input. By default, what its content shows."
    )
    sheet: str | None = Field(
        None, description="Sheet of a workbook, by name. By default, the one with the columns."
    )
    encoding: str | None = Field(
        None, description="Encoding of text that is neither Unicode nor Windows-1252."
    )
    delimiter: str | None = Field(
        None, description="Character between fields, or tab. By default, what the header shows."
    )
    header_row: int | None = Field(
        None, ge=0, description="Line or sheet row of the column names; 0 if there are none."
    )
    footer_rows: int | None = Field(
        None, ge=0, le=100, description="Rows at the end that are not results, such as totals."
    )
    ragged_rows: bool = Field(
        False, description="Rows may lack empty fields at their end, or have more of them."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="Decimal mark, which settles 1,234 and 1.234."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="Order of day, month and year, which settles 01/02/2024."
    )
    timezone: str | None = Field(
        None, description="Zone of times without an offset, such as Europe/Paris. By default UTC."
    )

    @field_validator("decimal", mode="before")
    @classmethod
    def _named_mark(cls, mark: Any) -> Any:
        return "point" if mark == "." else "comma" if mark == "," else mark

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter is None:
            return None
        delimiter = _SPELLED.get(delimiter, delimiter)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
            raise ValueError("give one ASCII character, such as ; or |, or the word tab")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError("give a name such as utf-8, cp1250 or shift_jis") from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is not None:
            from zoneinfo import ZoneInfo

            try:
                ZoneInfo(zone)
            except (KeyError, ValueError, OSError):
                raise ValueError("give a name such as UTC or America/New_York") from None
        return zone
