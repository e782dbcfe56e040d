"""A trial's questions, answered with NumPy and SciPy from each arm's n, ȳ and S."""
