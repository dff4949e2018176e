"""The protocol buffers that TensorBoard's dashboards read, made from plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.utils.tensorboard import media

MAX_THRESHOLDS = 127  # of a precision-recall curve


def module(name: str) -> Any:
    """Import a part of the package `tensorboard`."""
    return extra(f"tensorboard.{name}", "tensorboard")


Summary = module("compat.proto.summary_pb2").Summary


def _summary(tag: str, **fields: Any) -> Any:
    return Summary(value=[{"tag": tag, **fields}])


def _for_plugin(plugin: str, tag: str, content: bytes = b"", **tensor: Any) -> Any:
    metadata = {"plugin_data": {"plugin_name": plugin, "content": content}}
    return _summary(tag, metadata=metadata, **({"tensor": tensor} if tensor else {}))


def _shape(*sizes: int) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in sizes]}


def scalar(tag: str, value: Any, new_style: bool = False, double_precision: bool = False) -> Any:
    if (array := media.as_array("add_scalar", value)).size != 1:
        raise ShapeError(f"add_scalar: {tag} must be one number, but has the shape {array.shape}.")
    number = float(array.item())
    if not new_style:
        return _summary(tag, simple_value=number)
    if double_precision:
        return _for_plugin("scalars", tag, dtype="DT_DOUBLE", double_val=[number])
    return _for_plugin("scalars", tag, dtype="DT_FLOAT", float_val=[number])


def text(tag: str, string: str) -> Any:
    if not isinstance(string, str):
        raise DTypeError(f"add_text: expected a str, not {type(string).__name__}.")
    tensor = {"dtype": "DT_STRING", "string_val": [string.encode()], "tensor_shape": _shape(1)}
    return _for_plugin("text", f"{tag}/text_summary", b"", **tensor)


def image(tag: str, pixels: Array, encoded: bytes | None = None) -> Any:
    sizes = dict(zip(("height", "width", "colorspace"), pixels.shape))
    return _summary(tag, image={**sizes, "encoded_image_string": encoded or media.png(pixels)})


def audio(tag: str, samples: Array, rate: int) -> Any:
    sound = {"sample_rate": rate, "num_channels": 1, "length_frames": samples.size}
    encoded = {"encoded_audio_string": media.wav(samples, rate), "content_type": "audio/wav"}
    return _summary(tag, audio=sound | encoded)


@cache
def _tensorflows_bins() -> Array:
    """Return limits that grow by a tenth, from 1e-12 to 1e20 on either side of 0."""
    limits = np.cumprod([1e-12, *[1.1] * 800])
    limits = limits[limits < 1e20]
    return np.concatenate([-limits[::-1], [0], limits])


def histogram(tag: str, values: Any, bins: Any, max_bins: int | None) -> Any:
    x = media.as_array("add_histogram", values).astype(np.float64).ravel()
    is_default = isinstance(bins, str) and bins == "tensorflow"
    counts, limits = np.histogram(x, _tensorflows_bins() if is_default else bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, limits = np.add.reduceat(counts, starts), np.append(limits[starts], limits[-1])
    if not len(filled := np.flatnonzero(counts)):
        raise ArgumentError(
            f"add_histogram: {tag} is empty, or has no finite value within the bins."
        )
    first, end = filled[0], filled[-1] + 1
    # A bucket has only its right limit, so an empty one gives the first its left.
    buckets = limits[first : end + 1], [0, *counts[first:end]]
    return raw_histogram(tag, x.min(), x.max(), len(x), x.sum(), x @ x, *buckets)


def raw_histogram(tag: str, *fields: Any) -> Any:
    names = "min", "max", "num", "sum", "sum_squares", "bucket_limit", "bucket"
    histo = {name: media.as_array("add_histogram", x).tolist() for name, x in zip(names, fields)}
    if len(histo["bucket"]) != len(histo["bucket_limit"]):
        raise ShapeError(f"add_histogram_raw: {tag} needs one limit for each count.")
    return _summary(tag, histo=histo)


def pr_curve(tag: str, labels: Any, predictions: Any, thresholds: int, weights: Any) -> Any:
    thresholds = min(thresholds, MAX_THRESHOLDS)
    truth, scores = (media.as_array("add_pr_curve", x) for x in (labels, predictions))
    weights = 1.0 if weights is None else media.as_array("add_pr_curve", weights)
    buckets, truth = np.floor(scores * (thresholds - 1)), truth.astype(np.float64)

    def at_or_above(share: Array) -> Array:
        counts = np.histogram(buckets, thresholds, (0, thresholds - 1), weights=share * weights)[0]
        return counts[::-1].cumsum()[::-1]

    tp, fp = at_or_above(truth), at_or_above(1 - truth)
    ratios = tp / np.maximum(tp + fp, 1e-7), tp / max(tp[0], 1e-7)
    table = np.stack([tp, fp, fp[0] - fp, tp[0] - tp, *ratios])
    data = module("plugins.pr_curve.plugin_data_pb2").PrCurvePluginData(num_thresholds=thresholds)
    tensor = {"dtype": "DT_FLOAT", "float_val": table.ravel(), "tensor_shape": _shape(*table.shape)}
    return _for_plugin("pr_curves", tag, data.SerializeToString(), **tensor)


def _typed(name: str, value: Any) -> tuple[str, dict[str, Any]]:
    """Return a hyperparameter's type, and its value."""
    value = value.item() if isinstance(value, Tensor | np.generic) else value
    if isinstance(value, bool):
        return "DATA_TYPE_BOOL", {"bool_value": value}
    if isinstance(value, int | float):
        return "DATA_TYPE_FLOAT64", {"number_value": value}
    if isinstance(value, str):
        return "DATA_TYPE_STRING", {"string_value": value}
    raise ArgumentError(
        f"add_hparams: {name} is a {type(value).__name__}, and not a number, a bool or a str."
    )


def hparams(
    values: Mapping[str, Any], metrics: Mapping[str, Any], domains: Mapping[str, Sequence[Any]]
) -> list[Any]:
    """Return the summaries of an experiment, of its session's start, and of its end."""
    api, metadata = module("plugins.hparams.api_pb2"), module("plugins.hparams.metadata")
    messages = module("plugins.hparams.plugin_data_pb2")
    experiment = api.Experiment(metric_infos=[{"name": {"tag": name}} for name in metrics])
    start = messages.SessionStartInfo()
    for name, value in values.items():
        if value is not None:
            kind, fields = _typed(name, value)
            start.hparams[name].CopyFrom(type(start.hparams[name])(**fields))
            info = experiment.hparam_infos.add(name=name, type=kind)
            for choice in domains.get(name, ()):
                info.domain_discrete.values.add(**_typed(name, choice)[1])
    parts = {
        metadata.EXPERIMENT_TAG: {"experiment": experiment},
        metadata.SESSION_START_INFO_TAG: {"session_start_info": start},
        metadata.SESSION_END_INFO_TAG: {"session_end_info": {"status": api.STATUS_SUCCESS}},
    }
    return [
        _for_plugin("hparams", tag, messages.HParamsPluginData(**part).SerializeToString())
        for tag, part in parts.items()
    ]
