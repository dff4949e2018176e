"""Sparse tensors. In the rows of CSR, PyTorch runs the same code on dense ones."""

from tests.ops.table.rows import F, N, distinct, ints, mask, real, row, small


def sparse(m, x, kept):
    """`x` where `kept`."""
    return (x * kept).to_sparse_csr() if m.__name__ == "nnframe" else x * kept


def dense(*results):
    return [y.to_dense() for y in results]


row(
    "sparse products",
    lambda m, a, b, i, j: dense(
        (x := sparse(m, a, i)) @ b,
        a @ (y := sparse(m, b, j)),
        m.mm(x, y),
        y.t() @ x.T,
        y @ b[0],
        b.expand(2, -1, -1).mT @ y,
        x @ b.expand(2, -1, -1),
        F(m).linear(x, b.t(), b[0]),
    ),
    real(N, 6),
    real(6, 70),
    mask(N, 6),
    mask(6, 70),
    reads_values=True,
    bad=(lambda m, a, b, i, j: sparse(m, a, i) @ a, "(3, 6) and (3, 6)"),
)
row(
    "sparse arithmetic",
    lambda m, a, b, i, j: dense(
        m.add(x := sparse(m, a, i), y := sparse(m, b, j), alpha=2),
        x - x.tanh(),
        b - x,
        x * y,
        x.sum(),
        x.sum(0, True),
        x.sum(-1),
        b[:, :1] * x,
        x / (b.sum(0).square() + 1),
        F(m).relu(-3 * x),
    ),
    real(N, 7),
    real(N, 7),
    mask(N, 7),
    mask(N, 7),
    reads_values=True,
    bad=(lambda m, a, b, i, j: sparse(m, a, i).exp(), "exp", "to_dense()"),
)
row(
    "sparse images",
    lambda m, x, kept, w, b: dense(
        F(m).conv2d(
            images := sparse(m, x + 1 / 128, kept).view(len(x), 2, 5, 6), w, b, (2, 1), 1, (1, 2)
        ),
        F(m).conv2d(images, w[:, :1], b, groups=2),
        F(m).max_pool2d(images, 2, ceil_mode=True),
        F(m).max_pool2d(images, (3, 2), 1, 1).flatten(1),
    ),
    distinct(N, 60),
    mask(N, 60),
    small(4, 2, 3, 2),
    real(4),
    reads_values=True,
    bad=(lambda m, x, kept, w, b: sparse(m, x, kept).view(-1, 30), "changes the rows"),
)
row(
    "COO products",
    lambda m, i, v, x, y: dense(
        m.sparse.mm(a := m.sparse_coo_tensor(i, v, (3, 4)), x),
        m.spmm(m.sparse_coo_tensor(i, v * 2, (3, 4)).t(), y),
        m.sparse.addmm(y, a, x, alpha=2),
        a * 3,
    ),
    ints(0, 3, 2, 9),
    real(9),
    real(4, N),
    real(3, N),
    bad=(lambda m, i, v, x, y: m.sparse_coo_tensor(i - 3, v, (3, 4)), "dim 0", "one is -3"),
)
row(
    "COO coalescing",
    lambda m, i, v, x: dense(
        (a := m.sparse_coo_tensor(i, v, (3, 4)).coalesce()).indices(),
        a.values(),
        m.sparse.mm(a, x),
        m.sparse.mm(m.sparse.softmax(a, 1), x),
        m.sparse.log_softmax(a, 0),
        m.sparse.sum(a),
        m.sparse.sum(a, 1),
        a + a * a,
    ),
    ints(0, 3, 2, 9),
    real(9),
    real(4, N),
    reads_values=True,
    bad=(lambda m, i, v, x: m.sparse.softmax(x, 0), "sparse.softmax", "to_sparse()"),
)
row(
    "COO conversions",
    lambda m, x, kept: [
        (a := (x * kept).to_sparse()).indices(),
        a.values(),
        (x * kept).to_sparse_coo().to_dense(),
        (x * kept).to_sparse(1).values(),
    ],
    real(N, 4),
    mask(N, 4),
    reads_values=True,
    bad=(lambda m, x, kept: x.to_sparse(3), "sparse_dim", "(3, 4)"),
)
row(
    "sparse embedding",
    lambda m, table, index: F(m).embedding(index, table * 2, sparse=m.__name__ == "nnframe"),
    real(4, 3),
    ints(0, 4, N, 2),
    bad=(lambda m, table, index: F(m).embedding(index + 4, table, sparse=True), "size 4"),
)
