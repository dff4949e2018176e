"""A count of edits to modules and tensors. While it stands still, replays skip their guards."""

count = 0


def note() -> None:
    global count
    count += 1
