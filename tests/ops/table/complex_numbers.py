"""Complex numbers and Fourier transforms, made from real inputs and returned as pairs."""

from tests.ops.table.rows import N, row, small


def on_complex(function):
    """Make a row's call of one that takes a complex tensor for each two inputs."""

    def call(m, *parts):
        wide = [x if x.element_size() > 2 else x.float() for x in parts]
        results = function(m, *map(m.complex, wide[::2], wide[1::2]))
        pairs = (m.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results)
        return [y.to(parts[0].dtype) if y.is_floating_point() else y for y in pairs]

    return call


def complex_row(name, function, *shapes, **options):
    row(name, on_complex(function), *(small(*shape) for shape in shapes for _ in "ri"), **options)


complex_row(
    "complex arithmetic",
    lambda m, z, w: (
        *(z + w, z - 2, 1j - w, -z, z * w),
        *(z * 0.5, w.real * z, z * (2 - 1j), z / (w + 2), 3 / (z + 2)),
        *(z**2, (z + 2) ** -2, (z + 2) ** 0.5, (z + 2) ** w, 2**z, z == w, z != z.real),
    ),
    (N, 4),
    (4,),
    bad=(lambda m, a, b, c, d: m.complex(a, b).float().floor(), "complex", ".real"),
)
complex_row(
    "complex functions",
    lambda m, z: (
        *(z.abs(), z.angle(), z.conj(), z.sgn(), z.exp()),
        *(z.expm1(), z.log(), z.sqrt(), (z + 2).rsqrt()),
        *(z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh()),
        *(z.tanh(), z.sigmoid(), m.imag(z), m.real(z)),
        *(
            z.isreal(),
            z.isfinite(),
            z.isinf(),
            m.polar(z.real.exp(), z.imag),
            z.cfloat().real.gt(0),
        ),
        z.cdouble().isnan(),
    ),
    (N, 4),
    bad=(lambda m, a, b: m.complex(a, b).relu(), "complex", "relu"),
)
complex_row(
    "complex inverse functions and exponentials",
    lambda m, z: (
        *(z.asin(), z.acos(), z.atan(), z.asinh(), z.acosh(), z.atanh()),
        *(z.log1p(), z.log2(), z.log10(), z.logsumexp(0), z.prod(1), z.prod(), z.matrix_exp()),
    ),
    (3, 3),
)
complex_row(
    "complex reductions and products",
    lambda m, z, w: (
        *(z.sum(), z.mean(1), z.cumsum(1), z.var(1), w.norm()),
        *(w.norm(1, 0), z @ w, w.mH, z.adjoint()),
        *(m.einsum("ij,jk->ki", z, w), m.vdot(w[0], w[1]), m.linalg.vecdot(z, z), m.cov(w)),
        m.linalg.solve(w + 2 * m.eye(4, device=w.device), w.H)
        + m.linalg.inv(w + 3 * m.eye(4, device=w.device)),
    ),
    (N, 4),
    (4, 4),
)


def rearranged(m, z, w):
    written = z.new_zeros(*z.shape).zero_()
    written[:, 1:] = z[:, :3] * w[:3]
    written.imag[:, 0] = z.real[:, 1]
    written *= w
    written[:, [0, 2]] += 1j
    index = m.tensor([[3, 0, 0]], device=z.device).expand(len(z), 3)
    pairs = m.view_as_complex(m.stack([z.imag, z.real], -1))
    joined = m.cat([z, z.real]), m.where(z.real > 0, z, w), z.t().flip(0), z[:, [2, 2]]
    return written, pairs, *joined, z.gather(1, index), z.scatter_add(1, index, z[:, :3])


complex_row(
    "complex views and writes",
    rearranged,
    (N, 4),
    (4,),
    bad=(lambda m, a, b, c, d: m.view_as_complex(a), "view_as_complex", "pairs"),
)
complex_row(
    "fft",
    lambda m, z: (
        *(m.fft.fft(z), m.fft.ifft(z, 7, 0, "ortho")),
        *(m.fft.fft2(z, (3, 2)), m.fft.ifftn(z, norm="forward")),
        *(m.fft.ifft2(z), m.fft.fftn(z.real, dim=(1, 0)), m.fft.fftshift(z), m.fft.ifftshift(z, 1)),
    ),
    (4, 5),
    bad=(lambda m, a, b: m.fft.fft(a, norm="unit"), "fft", "norm"),
)
complex_row(
    "real and Hermitian fft",
    lambda m, z: (
        *(m.fft.rfft(z.real), m.fft.rfft(z.imag, dim=0), m.fft.rfft2(z.real, norm="ortho")),
        *(m.fft.irfft(z), m.fft.irfft(z, 7, norm="forward")),
        *(m.fft.irfft2(z, (4, 6)), m.fft.irfftn(z)),
        *(m.fft.hfft(z), m.fft.ihfft(z.real), m.fft.hfft2(z), m.fft.ihfftn(z.real, (3, 4))),
        *(m.fft.rfftn(z.real, dim=(1, 0)), m.fft.hfftn(z, norm="ortho"), m.fft.ihfft2(z.imag)),
        z * m.fft.fftfreq(5, 0.5, device=z.device) * m.fft.rfftfreq(8, device=z.device),
    ),
    (4, 5),
    bad=(lambda m, a, b: m.fft.rfft(m.complex(a, b)), "rfft", "real tensor"),
)


def short_time(m, z):
    window = m.hann_window(6, dtype=z.real.dtype, device=z.device) + 0.1
    spectra = m.stft(z.real, 8, 2, 6, window, return_complex=True)
    whole = m.stft(z[0], 6, 3, window=window, center=False, normalized=True)
    return (
        *(spectra, whole, m.istft(spectra * (1 + 1j), 8, 2, 6, window, length=21)),
        m.istft(whole, 6, 3, window=window, center=False, normalized=True, return_complex=True),
    )


complex_row(
    "stft",
    short_time,
    (2, 20),
    bad=(lambda m, a, b: m.stft(a, 8, window=a[0], return_complex=True), "stft", "(8,)"),
)
