import numpy as np
import pyarrow as pa
import pytest

from nextpatient.engine.keys import hashes_of, hashes_of_names
from nextpatient.model.patients import BAYS, BEDS, WARD, allow_for_patient


def admitted(patients, levels=None):
    [ward] = np.zeros(1, WARD)
    levels = np.zeros(len(patients), int) if levels is None else levels
    for patient, level in zip(patients, levels, strict=True):
        allow_for_patient(ward, int(patient), int(level))
    return ward


def test_the_patient_tested_longest_ago_makes_way():
    one_bay = [tag << 32 for tag in range(1, BEDS + 2)]
    ward = admitted([*one_bay[:BEDS], one_bay[0], one_bay[BEDS]])
    assert ward["tags"][:BEDS].tolist() == [9, 1, 8, 7, 6, 5, 4, 3]
    assert ward["counts"][:BEDS].tolist() == [1, 2, 1, 1, 1, 1, 1, 1]


def test_two_thousand_patients_at_once_are_nearly_all_remembered(engine):
    patients = hashes_of(pa.array([f"MRN{number:07}" for number in range(2000)]))
    assert np.minimum(np.bincount(patients % BAYS), BEDS).sum() > 1960


def test_the_variance_within_patients_is_learned():
    generator = np.random.default_rng(0)
    patients = np.arange(300).repeat(10)
    scores = generator.normal(0, 0.8, 300)[patients] + generator.normal(0, 0.6, 3000)
    ward = admitted(hashes_of(pa.array(patients)), (scores * 16).round().clip(-46, 46))
    assert ward["within"] / ward["repeats"] == pytest.approx(0.36, abs=0.03)


def test_unnamed_patients_are_strangers():
    assert not admitted([0, 0, 0])["tags"].any()


def patient_of(name):
    return hashes_of_names(name.encode())[0]


def test_a_name_has_one_hash_however_it_comes(engine):
    long = "a name of more than sixteen bytes, é"
    expected = [patient_of("17"), 0, patient_of("17")]
    for column in (["17", "", "17"], [17, None, 17], [17.0, None, 17.0]):
        assert hashes_of(pa.array(column)).tolist() == expected
        assert hashes_of(pa.array(column).dictionary_encode()).tolist() == expected
    assert hashes_of(pa.array(["x", long]).slice(1)).tolist() == [patient_of(long)]
    assert len({0, patient_of("17"), patient_of("017"), patient_of(long)}) == 4
