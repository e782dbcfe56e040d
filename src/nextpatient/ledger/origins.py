"""What HL7 or FHIR says of a result beside its id."""

import msgspec

from nextpatient.errors import InputError

ANALYTE, ORIGIN = "analyte", "result_origin"
"""The columns that hold a result's code and its `Origin`."""

Coding = tuple[str, str, str]
"""A code that is not from LOINC, its coding system, and its name."""

Names = dict[str, str]
"""What each of some names stands for: the id that an alias is filed under, or a code's analyte.

Names that are not ids start with a tab. None is ever changed or removed.
"""


class Origin(msgspec.Struct, omit_defaults=True, gc=False):
    """The further ids and stamps of one row.

    Attributes
    ----------
    ids : tuple of str
        Other ids that name this result alone.
    vaguer_ids : tuple of str
        Ids that it would have had if less had been sent, which other results may share.
    part : str
        For a component, what its id adds to each of those.
    parts : tuple of str
        For the first component of a panel, the `part` of all that the panel now has.
    test : str
        The test that was ordered.
    resource : str
        The FHIR resource that this row is a version of.
    edition : str
        That version's id.
    sent : str
        When it was sent. A resend may have a later time than the original.
    coding : Coding, optional
    assigned : dict
        For the columns `instrument` and `patient`, a name whose authority or server is left out
        where no other has used it: the name, that authority, and any local name of the authority.
    """

    ids: tuple[str, ...] = ()
    vaguer_ids: tuple[str, ...] = ()
    part: str = ""
    parts: tuple[str, ...] = ()
    test: str = ""
    resource: str = ""
    edition: str = ""
    sent: str = ""
    coding: Coding | None = None
    assigned: dict[str, Coding] = {}

    def text(self) -> str:
        """As JSON."""
        return _encode(self).decode()


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Origin).decode


def origin_in(text: str | None) -> Origin | None:
    """The reverse of `Origin.text`."""
    try:
        return _decode(text) if text else None
    except (msgspec.DecodeError, RecursionError):
        raise InputError(
            "result_origin must name that column as the HL7 and FHIR readers write it: leave it out"
        ) from None


def coding_names(coding: Coding) -> tuple[str, str, str]:
    """The names that `analyte_of` looks up: by system, by name, and by the code alone."""
    code, system, name = coding
    return f"\tsystem\t{code}\t{system}", f"\tname\t{code}\t{name.casefold()}", f"\tcode\t{code}"


def as_coding(column: str, assigned: Coding) -> Coding:
    """One of `Origin.assigned` as a coding, whose code cannot be that of an analyte."""
    return f"\t{column}\t{assigned[0]}", assigned[1], assigned[2]


def name_in(analyte: str) -> str:
    """The name that an `as_coding` has been given, from what `analyte_of` returned for it."""
    return analyte.split("\t", 2)[2]


def assign(origin: Origin, column: str, assigned: Coding, names: Names) -> str:
    """Note who assigned a name, and return it as `analyte_of` would a code.

    Examples
    --------
    >>> names = {}
    >>> [assign(Origin(), "instrument", ("1", site, ""), names) for site in "ABA"]
    ['1', '1^B', '1']
    """
    if not assigned[1]:
        return assigned[0]
    origin.assigned[column] = assigned
    return name_in(analyte_of(as_coding(column, assigned), names))


def analyte_of(coding: Coding, names: Names) -> str:
    """The analyte that a coding stands for, where coding systems use one code for different ones.

    The first system to use a code keeps it as it is, so that a stream goes on under its name.
    Another system shares it only if it gives the code the same name.

    Examples
    --------
    >>> names, codings = {}, [("1", "A", "Sodium"), ("1", "B", "Glucose"), ("1", "C", "SODIUM")]
    >>> [analyte_of(coding, names) for coding in codings]
    ['1', '1^B', '1']
    """
    (code, system, name), (by_system, by_name, by_code) = coding, coding_names(coding)
    if by_system not in names:
        analyte = f"{code}^{system}" if by_code in names else names.setdefault(by_code, code)
        names[by_system] = names.setdefault(by_name, analyte) if name else analyte
    return names[by_system]
