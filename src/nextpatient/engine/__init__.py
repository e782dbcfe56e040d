"""Runs the model over rows. Start with `step`."""
