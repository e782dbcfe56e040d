import io

import pytest

from nextpatient import ConjugateNormalUpdater, InputError, Replay, SettingsError, read
from nextpatient.engine.units import canonical

# Each line is one unit, and no two lines are.
UNITS = [
    ["ng/mL", "ng/ml", "NG/ML", " ng / mL ", "nanograms per milliliter"],
    ["µg/L", "μg/l", "ug/L", "mcg/L", "UG/L"],
    ["s", "sec", "SECONDS", "second(s)"],
    ["mU/L", "mIU/L", "mu/l", "m[IU]/L", "Milliunits/L", "MU/L", "MIU/L"],
    ["MU", "MIU"],
    ["mU"],
    ["g/L", "g/l", "GM/L"],
    ["G/L", "G/l", "Giga/L"],
    ["g/dL", "G/DL"],
    ["mm", "MM"],
    ["nm"],
    ["nM", "nmol/L"],
    ["mg/L FEU", "mg/L{FEU}", "MG/L (FEU)", "mg{FEU}/L", "mg FEU/L"],
    ["mg/L DDU", "mg/L{DDU}", "mg{DDU}/L"],
    ["mL/min/{1.73_m2}", "mL/min/1.73m2", "mL/min/1.73 m²", "ML/MIN/(1.73.M2)"],
    ["mL/min"],
    ["mg/(24.h)", "mg/24h", "mg/24 hours", "mg/{24_h}"],
    ["mg/d", "mg/day"],
    ["mg/g{creat}", "mg/g Creat", "mg/g creatinine", "mg/g"],
    ["mg{N}/dL"],
    ["{copies}/mL", "copies/mL"],
    ["{Log_copies}/mL", "log copies/mL"],
    ["/{HPF}", "/[HPF]", "{RBC}/[HPF]"],
    ["/{LPF}"],
    ["%{IFCC}"],
    ["M/uL", "10*6/uL", "mill/cmm", "x10(6)/mcL"],
    ["/uL", "cells/mm3", "{cells}/uL", "#/uL"],
    ["10^6 cells/L"],
    ["uIU/mL", "uU/ML", "µU/mL"],
    ["mg/dL", "MG/DL"],
    ["mg/L"],
    ["mmol/L", "MMOL/L", "mM", "mmol.L-1", "mmol/L{plasma}"],
    ["mEq/L", "meq/l"],
    ["K/uL", "10*3/uL", "x10^3/µL", "10³/mm³", "THOU/CUMM", "K/cmm", "TH/uL"],
    ["10*9/L", "x10E9/L", "×10⁹/L", "10^9 cells/L"],
    ["10*12/L", "10¹²/L"],
    ["mm[Hg]", "mmHg", "mm Hg", "mm(hg)"],
    ["%", "percent", "%{Hb}", "% Hb", "%{of_WBCs}"],
    ["kg/m2", "kg/m²", "KG/M^2"],
    ["", " ", "N/A", "-", "0"],
]


def test_spellings():
    names = [{canonical(spelling) for spelling in spellings} for spellings in UNITS]
    assert [len(each) for each in names] == [1] * len(UNITS)
    assert len(set.union(*names)) == len(UNITS)
    assert all(canonical(name) == name for name in set.union(*names))


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("mg/L FEU", "mg/Lfeu"),
        ("MIU/L", "MU/L"),
        ("µIU/ml", "uU/mL"),
        ("second(s)", "s(s)"),
        ("K/cmm", "10^3/cmm"),
        ("TH/uL", "th/uL"),
        ("M/uL", "m/uL"),
        ("mg/g Creat", "mg/gcreat"),
        ("10^9 cells/L", "10^9cells/L"),
        ("mL/min/1.73 m²", "mL/min/1.73m2"),
    ],
)
def test_a_name_that_format_1_stored_matches_what_the_laboratory_writes(written, stored):
    assert canonical(written) == canonical(stored)


def test_a_unit_is_shown_as_it_was_written():
    export = io.BytesIO(b"value,unit\n0.4,mg/L FEU\n0.5,MG/L FEU\n0.7,mg/l feu\n")
    list(replay := Replay(read(export, unit="unit")))
    (summary,) = replay.summary.by_key()
    assert summary.statuses == {"used": 3}
    assert "mg/L FEU" in summary.meaning


def test_an_unmapped_concept_is_no_unit_and_a_concept_is_not_printed():
    export = io.BytesIO(b"value,unit_concept_id\n4,0\n5,0\n6,0\n5,8753\n7,8753\n90,8840\n")
    list(replay := Replay(read(export, unit="unit_concept_id")))
    (summary,) = replay.summary.by_key()
    assert summary.statuses == {"used": 5, "wrong_unit": 1}
    assert "8753" not in summary.meaning
    assert (
        ConjugateNormalUpdater(expected_unit="8753", unit_factors={"0": 1}).update(4, unit=0).n == 1
    )


def statuses(values, units, **settings):
    updater = ConjugateNormalUpdater(unit="unit", **settings)
    return updater.update_batch({"value": values, "unit": units})["status"].to_pylist()


def test_only_a_usable_result_decides_the_unit(engine):
    found = statuses([None, "x", 99, 1, 99, 2], ["a", "a", "a", "b", "a", None], valid_range=(0, 9))
    assert found == ["missing", "invalid", "invalid", "used", "wrong_unit", "used"]


def test_a_pinned_unit_outvotes_a_stray_first_row(engine):
    assert statuses([88, 1], ["umol/L", "mg/dl"], expected_unit="mg/dL") == ["wrong_unit", "used"]


def test_a_factor_serves_only_its_own_key_and_converts_limits_too(engine):
    overrides = {"a": {"expected_unit": "g", "unit_factors": {"kg": 1000}}}
    updater = ConjugateNormalUpdater(key="k", unit="u", overrides=overrides, columns="result")
    columns = {"k": list("aabb"), "u": ["kg", "KG", "g", "kg"], "value": [2, "<3", 4, 5]}
    assert updater.update_batch(columns)["result"].to_pylist() == [2000, 3000, 4, None]


def test_two_factors_for_one_unit_are_refused():
    with pytest.raises(SettingsError, match="another spelling"):
        ConjugateNormalUpdater(expected_unit="g", unit_factors={"kg": 1000, "KG": 100})


def test_units_that_are_set_but_not_looked_at_are_refused():
    with pytest.raises(InputError, match="set unit to 'valueuom'"):
        ConjugateNormalUpdater(expected_unit="g").update_batch({"value": [1], "valueuom": ["kg"]})
