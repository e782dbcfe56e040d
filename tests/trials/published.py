"""Priors from the Crohn's disease example of RBesT 1.9-0, whose results have an sd of 88."""

KNOWN = {"variance": 88**2}
STUDIES = {"n": [74, 166, 328, 20, 25, 58], "mean": [-51, -49, -36, -47, -90, -54], "sd": 88}
MIXTURE = [
    {"weight": 0.501048455, "mean": -51.42408665, "variance": 19.04525409**2},
    {"weight": 0.418715936, "mean": -47.25917128, "variance": 7.85193726**2},
    {"weight": 0.080235609, "mean": -55.07086416, "variance": 44.57325**2},
]
ROBUST = [
    *(part | {"weight": 0.8 * part["weight"]} for part in MIXTURE),
    {"weight": 0.2, "mean": -50, "n": 1},
]
ACTIVE = KNOWN | {"prior_mean": -50, "prior_variance": 88**2}
RULE = [(0.95, 0), (0.5, 50)]
