"""`SummaryWriter`, on TensorBoard's own writer of event files."""

from __future__ import annotations

import math
import os
import socket
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnframe._utils.atomic_files import PathLike
from nnframe.nn.modules.module import Module
from nnframe.utils.tensorboard import graph, media, projector, summaries

Step = Any  # a whole number of any type, or None
Time = float | None  # seconds since the epoch; None means now

_Event = summaries.module("compat.proto.event_pb2").Event


def _close(files: dict[str, Any], pid: int) -> None:
    while files and pid == os.getpid():  # a forked process lacks the threads that would answer
        files.popitem()[1].close()


class SummaryWriter:
    """Log values where `tensorboard --logdir log_dir` shows them.

    A thread writes them, at least each `flush_secs` seconds, and what is left when Python exits.
    """

    def __init__(
        self,
        log_dir: PathLike | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        usual = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", usual)
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self.filename_suffix = filename_suffix
        self._adopt_files()
        self._file()
        if purge_step is not None:
            self._event(purge_step, None, file_version="brain.Event:2")
            self._event(purge_step, None, session_log={"status": "START"})

    def _adopt_files(self) -> None:
        self._files: dict[str, Any] = {}  # by run, which is a folder within `log_dir`
        self._pid = os.getpid()
        weakref.finalize(self, _close, self._files, self._pid)

    def _file(self, run: str = "") -> Any:
        if self._pid != os.getpid():
            self._adopt_files()
        if run not in self._files:
            folder = os.path.join(self.log_dir, run) if run else os.fspath(self.log_dir)
            writer = summaries.module("summary.writer.event_file_writer").EventFileWriter
            self._files[run] = writer(folder, self.max_queue, self.flush_secs, self.filename_suffix)
        return self._files[run]

    def _event(self, step: Step, walltime: Time, run: str = "", **contents: Any) -> None:
        walltime = time.time() if walltime is None else walltime
        self._file(run).add_event(_Event(wall_time=walltime, step=int(step or 0), **contents))

    def _get_file_writer(self) -> Self:
        """Lightning and stable-baselines3 ask for PyTorch's inner writer, to add summaries."""
        return self

    file_writer = property(_get_file_writer)

    def add_summary(self, summary: Any, global_step: Step = None, walltime: Time = None) -> None:
        """Write one of TensorBoard's `Summary` messages."""
        self._event(global_step, walltime, summary=summary)

    def get_logdir(self) -> PathLike:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        summary = summaries.scalar(tag, scalar_value, new_style, double_precision)
        self._event(global_step, walltime, summary=summary)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """Show several curves in one chart. Each gets a run of its own."""
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._event(global_step, walltime, run, summary=summaries.scalar(main_tag, value))

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """Log a trial's settings and results, in a run of their own."""
        parts = summaries.hparams(hparam_dict, metric_dict, hparam_domain_discrete or {})
        parts += [summaries.scalar(tag, value) for tag, value in metric_dict.items()]
        run = run_name or str(time.time())
        for summary in parts:
            self._event(global_step, None, run, summary=summary)
        self._files.pop(run).close()

    def add_text(
        self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._event(global_step, walltime, summary=summaries.text(tag, text_string))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        self._event(global_step, walltime, summary=summaries.histogram(tag, values, bins, max_bins))

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        fields = min, max, num, sum, sum_squares, bucket_limits, bucket_counts
        self._event(global_step, walltime, summary=summaries.raw_histogram(tag, *fields))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of bytes, or of other numbers from 0 to 1."""
        pixels = media.tiled(media.pixels_of("add_image", img_tensor, dataformats))
        self._event(global_step, walltime, summary=summaries.image(tag, pixels))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Step = None,
        close: bool = True,
        walltime: Time = None,
    ) -> None:
        """Log a Matplotlib figure, or a list of them."""
        figures = figure if isinstance(figure, list) else [figure]
        pixels = np.stack([media.rendered(each, close) for each in figures])
        self.add_image(tag, pixels, global_step, walltime, "NHWC")

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: Time = None,
    ) -> None:
        """Log clips of the shape (N, T, C, H, W), side by side."""
        clips = media.pixels_of("add_video", vid_tensor, "NTCHW", "TNHWC")
        frames = [media.tiled(x, math.ceil(math.sqrt(len(x)))) for x in clips]
        summary = summaries.image(tag, frames[0], media.gif(frames, fps))
        self._event(global_step, walltime, summary=summary)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        samples = media.as_array("add_audio", snd_tensor).squeeze()
        self._event(global_step, walltime, summary=summaries.audio(tag, samples, sample_rate))

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        summary = summaries.pr_curve(tag, labels, predictions, num_thresholds, weights)
        self._event(global_step, walltime, summary=summary)

    def add_graph(
        self,
        model: Module,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Log the ops that the model runs on these inputs in eval mode."""
        proto = graph.graph_of(model, input_to_model)
        if verbose:
            print(proto)
        self._event(None, None, graph_def=proto.SerializeToString())

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        place = Path(self.log_dir), tag, int(global_step or 0)
        projector.add_embedding(*place, mat, metadata, metadata_header, label_img)

    def flush(self) -> None:
        for file in self._files.values() if self._pid == os.getpid() else ():
            file.flush()

    def close(self) -> None:
        """Write what is left. A later value opens a new file."""
        _close(self._files, self._pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
