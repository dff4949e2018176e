"""Counts edits to modules and to tensors' bindings, so that most replays can skip their checks."""

count = 0


def note() -> None:
    global count
    count += 1
