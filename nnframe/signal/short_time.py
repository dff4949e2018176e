"""The short-time Fourier transform, and its inverse."""

from __future__ import annotations

from nnframe import fft
from nnframe.core.caching.call_cache import cached
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.complex.views import view_as_real
from nnframe.ops.creation import iota
from nnframe.ops.shape.pad import pad


def _framing(
    op: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """Return the hop, and the window in the middle of a frame."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft:
        raise ArgumentError(
            f"{op}: expected hop_length > 0 and 0 < win_length <= n_fft, but they are {hop}, "
            f"{length} and {n_fft}."
        )
    window = x.real.new_ones(length) if window is None else window
    if window.shape != (length,):
        raise ShapeError(f"{op}: the window must be ({length},), not {tuple(window.shape)}.")
    before = (n_fft - length) // 2
    return hop, pad(window, (before, n_fft - length - before))


@cached
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """Return the spectra of overlapping frames, as (batch, frequencies, frames)."""
    if input.ndim not in (1, 2) or not input.dtype.is_inexact:
        raise ShapeError(f"stft: expected a signal or a batch of them, not {input._spec}.")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise ArgumentError("stft: a real signal needs return_complex=True, or False for pairs.")
    x = pad(input.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).squeeze(-2) if center else input
    if n_fft > x.shape[-1]:
        raise ShapeError(f"stft: n_fft is {n_fft}, but the signal has only {x.shape[-1]} points.")
    is_half = not is_complex if onesided is None else onesided
    transform = fft.rfft if is_half else fft.fft
    spectra: Tensor = transform(
        x.unfold(-1, n_fft, hop) * window, norm="ortho" if normalized else None
    )
    return view_as_real(spectra.mT) if return_complex is False else spectra.mT


@cached
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose `stft` is nearest to the input, by weighted overlap-add."""
    if not input.is_complex():
        raise DTypeError("istft: expected a complex tensor, as from stft(return_complex=True).")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    is_half = input.shape[-2:-1] != (n_fft,) if onesided is None else onesided
    bins = n_fft // 2 + 1 if is_half else n_fft
    if input.ndim not in (2, 3) or input.shape[-2] != bins or not input.shape[-1]:
        raise ShapeError(f"istft: expected (..., {bins}, frames), but got {tuple(input.shape)}.")
    if return_complex and is_half:
        raise ArgumentError("istft: one side of a spectrum only gives a real signal.")
    norm = "ortho" if normalized else None
    frames = (fft.ifft if return_complex else fft.irfft)(input.mT, n_fft, norm=norm) * window

    count, device = input.shape[-1], input.device
    total = n_fft + hop * (count - 1)
    places = iota(count, device)[:, None] * hop + iota(n_fft, device)
    start = n_fft // 2 * center
    stop = total - start if length is None else start + length

    def overlapped(x: Tensor) -> Tensor:
        sums = x.new_zeros(*x.shape[:-2], total).index_add_(-1, places.flatten(), x.flatten(-2))
        return sums[..., start:stop]

    weights = overlapped(window.square().expand(count, n_fft))
    assert_all(weights.abs() >= 1e-11, "istft: the windows leave gaps. Use a smaller hop_length.")
    return pad(overlapped(frames) / weights, (0, max(stop - total, 0)))
