"""A trial's questions, answered with NumPy and SciPy from sufficient statistics."""

from nextpatient.settings import ROLES, ReadingSettings

PRIORS = (
    *("prior_mean", "prior_variance", "prior_n", "prior_mixture", "robust_weight"),
    *("variance", "variance_guess", "variance_df"),
)
"""The settings that say what is known of an arm's results beforehand."""

SETTINGS = (
    *(*ReadingSettings.model_fields, *ROLES, "key", "missing_values", "adjust_for", "strict"),
    *("overrides", "valid_range", "expected_unit", "unit_factors", "transform", "half_life"),
    *(*PRIORS, "level", "threshold", "lower_threshold"),
)
"""The settings that a comparison uses."""
