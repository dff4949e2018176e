"""Reading and writing at indices, searching and sorting."""
