"""The drift monitor: ranks, the evidence that they hold, and what an alarm reports."""
