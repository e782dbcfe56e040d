import csv
import json
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

from nextpatient import ConjugateNormalUpdater, compare
from tests.trials.synthetic import least_squares, trial

PARTS = [{"weight": 0.7, "mean": 0, "n": 20}, {"weight": 0.3, "mean": 1, "n": 3}]
CONFIG = """key = "arm"
id = "ref"
result_status = "stage"
[overrides.placebo]
prior_mixture = [{weight = 0.7, mean = 0, n = 20}, {weight = 0.3, mean = 1, n = 3}]
robust_weight = 0.2
"""


@pytest.fixture
def rows():
    """Synthetic results, with a gap, a third arm, and a patient who was put in the wrong arm."""
    values = np.random.default_rng(0).normal(1, 1, 14).round(2).tolist()
    arms = ["active", "placebo"] * 7
    rows = [
        [f"P{at}", arm, value, "F"]
        for at, (arm, value) in enumerate(zip(arms, values, strict=True))
    ]
    rows[6][2], rows[9][1] = None, "other"
    rows.insert(11, ["P2", "placebo", values[2], "C"])
    return rows


@pytest.fixture
def files(rows, tmp_path):
    with (tmp_path / "trial.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["ref", "arm", "value", "stage"], *rows])
    (tmp_path / "trial.toml").write_text(CONFIG)
    return tmp_path / "trial.csv", "--config", tmp_path / "trial.toml"


def test_each_row_has_the_librarys_contrast(command, rows, files):
    done = command("compare", *files, "active", "placebo", "--margin", "0.3")
    emitted = list(csv.DictReader(done.out.splitlines()))
    trial = ConjugateNormalUpdater.from_config(files[2])
    for at, ((name, arm, value, stage), row) in enumerate(zip(rows, emitted, strict=True)):
        assert row["status"] == trial.update(value, arm, id=name, result_status=stage).status
        counts = trial.forecast("active").n, trial.forecast("placebo").n
        assert (int(row["first_n"]), int(row["second_n"])) == counts
        found = [float(cell) if cell else None for cell in list(row.values())[-6:]]
        if at < 2:
            assert found == [None] * 6
            continue
        now = trial.compare("active", "placebo")
        expected = now.mean, now.sd, *now.interval(), now.p_exceeds(0.3), now.p_next_exceeds(0.3)
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-6)
    assert emitted[11]["status"] == "corrected"
    assert "active less placebo: the true means differ by" in done.err


def test_a_terminal_gets_the_last_rows_and_the_plot_is_written(
    command, files, tmp_path, monkeypatch
):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    done = command("compare", *files, "active", "placebo", "--plot", tmp_path / "plot.svg")
    assert done.out.split()[:3] == ["first_n", "second_n", "difference_mean"]
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_keys_of_several_columns_and_the_log_scale(command, tmp_path):
    (tmp_path / "lab.csv").write_text("test,site,value\nNa,A,4\nK,A,1\nNa,B,2\n")
    flags = "--key", "test", "--key", "site", "--transform", "log", "--variance", "1"
    done = command("compare", tmp_path / "lab.csv", *flags, "Na / A", "Na / B")
    last = list(csv.DictReader(done.out.splitlines()))[-1]
    assert float(last["difference_mean"]) == pytest.approx(np.log(2))
    assert "ratio of the true medians" in done.err


def test_a_misspelt_arm_writes_nothing(command, files):
    done = command("compare", *files, "Active", "placebo")
    assert (done.code, done.out) == (2, "")
    assert "no results for 'Active'" in done.err


def test_a_mixture_goes_through_flags_a_store_and_the_checks(command, rows, files, tmp_path):
    parts = (
        "--prior-mixture",
        "weight=0.7,mean=0,n=20",
        "--prior-mixture",
        "weight=0.3,mean=1,n=3",
    )
    expected = ConjugateNormalUpdater(prior_mixture=PARTS, robust_weight=0.2)
    upper = expected.update_batch([row[2] for row in rows])["upper"].to_pylist()
    for more in ((), ("--store", tmp_path / "trial.db")):
        done = command("replay", files[0], *parts, "--robust-weight", "0.2", *more)
        assert done.code == 0, done.err
        assert [float(row["upper"] or "nan") for row in csv.DictReader(done.out.splitlines())][
            1:
        ] == upper[1:]
    inline = "a.prior_mixture=[{weight=1, mean=0, n=2}]"
    assert command("replay", files[0], "--key", "arm", "--overrides", inline).code == 0
    done = command("check", files[0], *parts, "--report", tmp_path / "report.html")
    assert done.code == 0
    assert "No prior was set" not in (tmp_path / "report.html").read_text()


@pytest.fixture
def albumin(root):
    return root / "streams" / "analysers.csv", "--key", "analyser", "A", "B"


@pytest.fixture
def figures(monkeypatch):
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


def legends(figure):
    return [text.get_text() for axis in figure.axes for text in axis.get_legend().get_texts()]


def test_an_adjusted_contrast_accounts_for_every_row(command, tmp_path, figures):
    rows = trial().assign(unit="mm")
    rows.loc[4, "site"], rows.loc[5, "arm"] = None, "other"
    rows.to_csv(tmp_path / "trial.csv", index=False, sep=";", decimal=",")
    flags = "--adjust-for", "before", "--adjust-for", "SITE", "--threshold", "1000003"
    flags += "--decimal", "comma", "--margin", "-0.5", "--plot", tmp_path / "plot.png"
    done = command("compare", tmp_path / "trial.csv", "--key", "arm", "a", "b", *flags)
    last = list(csv.DictReader(done.out.splitlines()))[-1]
    used = rows.drop([4, 5])
    expected = least_squares(used, ["before", "site"]).conf_int().loc["a"].tolist()
    assert [float(last[f"difference_{end}"]) for end in ("lower", "upper")] == pytest.approx(
        expected
    )
    for words in (
        "1 missing_covariate",
        "Other keys: 1 row (1 used)",
        "SITE is missing in 1 row.",
        "trial.csv line 6",
        f"Adjusted for before (a slope), SITE ({used.site.nunique()} groups).",
        "a patient with average covariates has a chance of",
    ):
        assert words in done.err

    [figure] = figures
    counts = used.arm.value_counts()
    assert f"a (n = {counts['a']}) less b (n = {counts['b']})" in figure.get_suptitle()
    assert figure.axes[0].get_ylabel() == "Difference (mm)"
    assert "Margin, −0.5 mm" in legends(figure)
    [chance] = figure.axes[1].lines
    assert chance.get_xydata()[-1] == pytest.approx([78, float(last["p_difference_exceeds"])])


def test_the_plot_of_a_paired_contrast_shows_a_proportional_bias(command, tmp_path, figures):
    levels = np.arange(20.0, 80)
    lines = (f"{at},A,{1.1 * level}\n{at},B,{level}\n" for at, level in enumerate(levels))
    (tmp_path / "lab.csv").write_text("mrn,analyser,value\n" + "".join(lines))
    flags = "--key", "analyser", "A", "B", "--patient", "mrn", "--plot", tmp_path / "plot.png"
    done = command("compare", tmp_path / "lab.csv", *flags)
    assert "Paired: 60 of 60 patients" in done.err
    patients, bands, *_ = figures[0].axes[2].lines
    assert patients.get_xydata() == pytest.approx(np.c_[1.05 * levels, 0.1 * levels])
    middles = levels.reshape(6, 10).mean(axis=1)
    assert bands.get_xydata().astype(float) == pytest.approx(np.c_[1.05 * middles, 0.1 * middles])


def test_pairing_turns_the_sign_of_the_sample_analysers(command, albumin):
    assert "differ by -2.01 g/L" in command("compare", *albumin).err
    done = command("compare", *albumin, "--patient", "patient", "--time", "time")
    last = list(csv.DictReader(done.out.splitlines()))[-1]
    assert 1.5 < float(last["difference_lower"]) < 2 < float(last["difference_upper"]) < 2.5


def test_a_withdrawn_fhir_panel_takes_both_its_results_out(command, tmp_path):
    def panel(name, status, *values):
        parts = [
            {"code": {"coding": [{"code": code}]}, "valueQuantity": {"value": value}}
            for code, value in zip(("left", "right"), values, strict=False)
        ]
        fields = {"resourceType": "Observation", "id": name, "status": status, "component": parts}
        fields |= {"code": {"text": "arms"}, "subject": {"reference": f"Patient/{name}"}}
        return json.dumps(fields | {"effectiveDateTime": f"2024-01-{20 - int(name)}T08:00:00Z"})

    pairs = [(120, 118), (300, 100), (131, 130), (140, 135), (150, 151)]
    lines = [panel(str(at), "final", *pair) for at, pair in enumerate(pairs)]
    lines.insert(3, panel("1", "entered-in-error"))
    lines.append(panel("4", "corrected", 150, 146))
    (tmp_path / "arms.ndjson").write_text("\n".join(lines))
    done = command("compare", tmp_path / "arms.ndjson", "left", "right")
    last = list(csv.DictReader(done.out.splitlines()))[-1]
    assert (float(last["difference_mean"]), last["first_n"]) == (pytest.approx(3), "4")


def test_large_arms_have_the_interval_of_their_last_row(command, tmp_path):
    rows = trial(n=25_000)
    rows.to_parquet(tmp_path / "trial.parquet")
    for settings, flags in (({}, []), ({"adjust_for": "site"}, ["--adjust-for", "site"])):
        out = tmp_path / "out.parquet"
        command(
            "compare", tmp_path / "trial.parquet", "--key", "arm", "a", "b", "--out", out, *flags
        )
        table = pq.read_table(out).to_pydict()
        for count in (9_000, 20_000, 25_000):
            found = [table[f"difference_{end}"][count - 1] for end in ("lower", "upper")]
            expected = compare(rows[:count], "a", "b", key="arm", **settings).interval()
            assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--overrides Aa.variance=1", "the overrides of 'Aa' would be lost"),
        ("--patient patient --threshold 40", "leave out the threshold"),
        ("--adjust-for unit2", "no column 'unit2'"),
        ("--margin nan", "margin cannot be"),
    ],
)
def test_a_refusal_writes_nothing(command, albumin, flags, words):
    done = command("compare", *albumin, *flags.split())
    assert (done.code, done.out) == (2, "")
    assert words in done.err


@pytest.mark.parametrize("rows", ["", "a,1,1,P\n", "a,1,1,P\nb,2,2,Q\n", "a,,1,P\nb,,2,Q\n"])
@pytest.mark.parametrize("flags", ["", "--shared-variance", "--adjust-for x", "--patient mrn"])
def test_too_few_rows_are_refused(command, tmp_path, rows, flags):
    (tmp_path / "few.csv").write_text(f"arm,value,x,mrn\n{rows}")
    done = command("compare", tmp_path / "few.csv", "--key", "arm", "a", "b", *flags.split())
    assert (done.code, done.out) == (2, "")
