"""The ops, one file for each family: their records, and the functions that users call."""
