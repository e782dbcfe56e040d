"""The ledger: every row that came with an id, so that none counts twice and any can be undone."""
