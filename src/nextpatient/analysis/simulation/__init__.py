"""Inject errors into a history, and measure how soon the monitor catches them."""

from nextpatient.analysis.simulation.trials import (
    Plan,
    Sizes,
    TimedResults,
    plan_of,
    simulate_results,
)

__all__ = ["Plan", "Sizes", "TimedResults", "plan_of", "simulate_results"]
