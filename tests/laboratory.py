"""Synthetic HL7 messages and FHIR Observations, for the tests of ids and versions."""

import json


def hl7(*orders, patient="P1", sent="20250101120000", control_id="1", processing="P"):
    header = f"MSH|^~\\&|LIS|LAB|||{sent}||ORU^R01|{control_id}|{processing}|2.5.1"
    return "\r".join([header, f"PID|1||{patient}", *orders, ""])


def order(*results, filler="A1", placer="", test="T", time="202501010800", reported=""):
    """Each result is a value, its status, and then its code, type and OBX-21 if they matter."""
    segments = [f"OBR|1|{placer}|{filler}|{test}|||{time}{'|' * 15}{reported}"]
    for value, status, *rest in results:
        code, kind, own_id = (*rest, *("K", "NM", "")[len(rest) :])
        segments.append(f"OBX|1|{kind}|{code}||{value}|mmol/L|||||{status}{'|' * 10}{own_id}")
    return "\r".join(segments)


def coded(code):
    return {"coding": [{"system": "http://loinc.org", "code": code}]}


def fhir(value, status="final", *, id="1", numbers="", code="K", version=None, **fields):
    """`numbers` are its identifiers, and a dict as the value gives its components."""
    resource = {
        "resourceType": "Observation",
        "id": id,
        "meta": version and {"versionId": str(version)},
        "identifier": [{"system": "urn:lab", "value": each} for each in numbers.split()],
        "status": status,
        "code": coded(code),
        "subject": {"reference": "Patient/1"},
        "effectiveDateTime": "2025-01-01T08:00:00Z",
    }
    if isinstance(value, dict):
        parts = [{"code": coded(n), "valueQuantity": {"value": v}} for n, v in value.items()]
        resource["component"] = parts
    elif value is not None:
        resource["valueQuantity"] = {"value": value}
    return json.dumps({name: each for name, each in (resource | fields).items() if each}) + "\n"
