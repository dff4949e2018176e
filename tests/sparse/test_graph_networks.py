"""GCN and GAT, written in plain tensor code, train as they do in PyTorch."""

import functools

import numpy as np
import pytest
import torch

import nnframe as nf

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")

NODES, RNG = 12, np.random.default_rng(0)
LOOPS = np.tile(np.arange(NODES), (2, 1))
EDGES = np.concatenate([RNG.integers(0, NODES, (2, 60)), LOOPS], 1)  # some of them twice
FEATURES, LABELS = RNG.standard_normal((NODES, 5)), RNG.integers(0, 3, NODES)
WEIGHTS = RNG.standard_normal((5, 3)), RNG.standard_normal((3, 2))


def adjacency(m, edges, values):
    return m.sparse_coo_tensor(edges, values, (NODES, NODES))


def normalized(m, edges):
    graph = adjacency(m, edges, m.ones(edges.shape[1], dtype=m.float64, device=edges.device))
    graph = (graph + graph.t()).coalesce()
    scale, (rows, columns) = m.sparse.sum(graph, 1).to_dense().pow(-0.5), graph.indices()
    return adjacency(m, graph.indices(), scale[rows] * graph.values() * scale[columns])


def scores(m, edges, h, attention):
    own, other = (h @ attention).unbind(1)
    return m.nn.functional.leaky_relu(own[edges[0]] + other[edges[1]], 0.2)


def gcn(m, graph, edges, h, attention):
    return m.spmm(graph.t(), m.spmm(graph, h).relu())


def gat(m, graph, edges, h, attention):
    weights = adjacency(m, edges, scores(m, edges, h, attention).exp())
    return m.sparse.mm(weights, h) / m.sparse.mm(weights, h.new_ones(NODES, 1))


def gat_by_softmax(m, graph, edges, h, attention):
    weights = m.sparse.softmax(adjacency(m, edges, scores(m, edges, h, attention)), 1)
    return m.sparse.mm(weights, h)


def train(m, layer, device, wrap=lambda step: step):
    edges, x, y = (m.tensor(data, device=device) for data in (EDGES, FEATURES, LABELS))
    weight, attention = (m.tensor(w, device=device, requires_grad=True) for w in WEIGHTS)
    graph, optimizer = normalized(m, edges), m.optim.SGD([weight, attention], 0.3)

    @wrap
    def step():
        optimizer.zero_grad()
        loss = m.nn.functional.cross_entropy(layer(m, graph, edges, x @ weight, attention), y)
        loss.backward()
        optimizer.step()
        return loss

    return [step().item() for _ in range(5)]


@functools.cache
def expected(layer):
    return train(torch, layer, "cpu")


@pytest.mark.parametrize("layer", [gcn, gat, gat_by_softmax])
def test_eager_losses_follow_pytorch(layer, backend):
    losses = train(nf, layer, backend)
    np.testing.assert_allclose(losses, expected(layer), rtol=1e-10)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("layer", [gcn, gat, gat_by_softmax])
def test_compiled_losses_follow_pytorch(layer, backend):
    reads_indices = layer is gat_by_softmax  # as it coalesces new ones
    losses = train(nf, layer, backend, nf.compile(fullgraph=not reads_indices))
    np.testing.assert_allclose(losses, expected(layer), rtol=1e-10)


def test_a_compiled_function_takes_graphs_that_change(device):
    layer = nf.compile(lambda graph, h: nf.sparse.softmax(graph, 1).t() @ h + graph @ h)
    x = nf.tensor(FEATURES, device=device)
    for seed in range(4):
        edges = np.random.default_rng(seed).permuted(EDGES, axis=1)
        graph = adjacency(nf, edges, x.flatten().repeat(2)[: edges.shape[1]])
        dense = graph.to_dense()
        weights = dense.masked_fill(dense == 0, -nf.inf).softmax(1)
        np.testing.assert_allclose(layer(graph, x).tolist(), ((weights.T + dense) @ x).tolist())


class Graph(nf.nn.Linear):
    def __init__(self, edges):
        super().__init__(5, 3, dtype=nf.float64)
        self.register_buffer("graph", normalized(nf, nf.tensor(edges)))

    def forward(self, x):
        return self.graph @ super().forward(x)


def test_a_module_loads_and_trains_with_a_coo_buffer():
    model, other, x = Graph(LOOPS), Graph(EDGES), nf.tensor(FEATURES)
    model.load_state_dict(other.state_dict())
    assert nf.equal(model(x), other(x))
    optimizer, y = nf.optim.SGD(model.parameters(), 0.1), nf.tensor(LABELS)
    loss = nf.nn.CrossEntropyLoss()
    nf.Trainer(model, loss, optimizer, progress=False).fit([(x, y)], epochs=2)
    (average := nf.optim.swa_utils.AveragedModel(other)).update_parameters(model)
    assert loss(average(x), y) < loss(other(x), y)


def test_a_function_saves_a_sparse_tensor():
    class Product(nf.autograd.Function):
        @staticmethod
        def forward(ctx, graph, h):
            ctx.save_for_backward(graph)
            return graph @ h

        @staticmethod
        def backward(ctx, g):
            return None, ctx.saved_tensors[0].t() @ g

    graph, h = normalized(nf, nf.tensor(EDGES)), nf.tensor(FEATURES, requires_grad=True)
    assert nf.autograd.gradcheck(lambda h: Product.apply(graph, h), h)
