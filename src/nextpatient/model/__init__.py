"""The statistics, one idea to a file. Start with `conjugate`."""
