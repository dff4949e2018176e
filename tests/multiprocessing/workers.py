"""What spawned processes run, apart from the tests, whose imports would slow them."""

import nnframe as nf


def train(rank, model, ranks):
    """Fit the weight to 3, and sign the list of ranks."""
    optimizer = nf.optim.SGD(model.parameters(), lr=0.25)
    for _ in range(20):
        optimizer.zero_grad()
        (model(nf.ones(1))[0] - 3).square().backward()
        optimizer.step()
    ranks[rank] = rank + 1
