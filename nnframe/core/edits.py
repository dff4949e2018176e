"""A count of edits to modules and parameters, by which caches about a model know their age."""

count = 0


def note() -> None:
    global count
    count += 1
