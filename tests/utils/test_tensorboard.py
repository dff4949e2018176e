"""Event files, as TensorBoard's reader sees them, against those of PyTorch's writer."""

import io
import os

import numpy as np
import pytest
import torch
import torch.utils.tensorboard
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import nnframe as nf
from nnframe.errors import ArgumentError, ShapeError
from nnframe.utils.tensorboard import SummaryWriter


def summaries(folder):
    """Return the values in each run, with their steps."""
    return {
        str(path.parent.relative_to(folder)): [
            (event.step, value)
            for event in LegacyEventFileLoader(str(path)).Load()
            for value in event.summary.value
        ]
        for path in folder.rglob("events.*")
    }


def picture(value):
    return Image.open(io.BytesIO(value.image.encoded_image_string))


def test_the_same_events_as_pytorchs(tmp_path):
    numbers = np.random.default_rng(0).random((9, 1, 4, 5), "float32")

    def log(writer, library):
        x = library.tensor(numbers)
        writer.add_scalar("loss/é", library.tensor(0.5, requires_grad=True), 3)
        writer.add_scalar(
            "new", np.float64(0.1), np.int64(4), new_style=True, double_precision=True
        )
        writer.add_scalars("a/b", {"x": 1, "y": 2.5}, 1)
        writer.add_text("note", "größer <b>", 2)
        writer.add_histogram("default", x - 0.5, 5)
        writer.add_histogram("few", x, bins=12, max_bins=4)
        writer.add_image("one", x[0] * 2 - 0.5)
        writer.add_image("bytes", (numbers[:3, 0].T * 255).astype("uint8"), dataformats="WHC")
        writer.add_images("batch", x)
        writer.add_audio("sound", x.view(1, -1), sample_rate=8000)
        writer.add_pr_curve("curve", x.flatten() ** 2 > 0.3, x.flip(0).flatten(), 1, 5)
        writer.close()
        return summaries(writer.get_logdir())

    ours = log(SummaryWriter(tmp_path / "ours"), nf)
    theirs = log(torch.utils.tensorboard.SummaryWriter(tmp_path / "theirs"), torch)
    assert sorted(ours) == sorted(theirs) == [".", "a_b_x", "a_b_y"] and len(ours["."]) == 10
    for run in ours:
        for (step, x), (their_step, y) in zip(ours[run], theirs[run], strict=True):
            if x.HasField("image"):
                assert np.array_equal(picture(x), picture(y)), x.tag
                x.image.encoded_image_string = y.image.encoded_image_string
            assert (step, x) == (their_step, y)


def test_hparams_figures_and_videos(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        settings = {"lr": nf.tensor(0.5), "name": "007", "bias": False, "unset": None}
        writer.add_hparams(settings, {"accuracy": 0.75}, {"name": ["007", "b"]}, run_name="trial")
        writer.add_figure("figure", Figure((0.4, 0.2), 100, facecolor="red"))
        writer.add_video("clips", nf.rand(3, 2, 3, 4, 5))
    runs = summaries(tmp_path)
    _, start, _, metric = (value for _, value in runs["trial"])
    found = parse_session_start_info_plugin_data(start.metadata.plugin_data.content).hparams
    plain = {name: getattr(x, x.WhichOneof("kind")) for name, x in found.items()}
    assert plain == {"lr": 0.5, "name": "007", "bias": False} and metric.simple_value == 0.75
    figure, video = (picture(value) for _, value in runs["."])
    assert figure.size == (40, 20) and figure.getpixel((0, 0)) == (255, 0, 0)
    assert (video.n_frames, video.size) == (2, (10, 8))


def test_a_graph_leads_from_the_input_through_the_layers(tmp_path):
    model = nf.nn.Sequential(nf.nn.Linear(3, 2), nf.nn.BatchNorm1d(2), nf.nn.Tanh())
    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(model, nf.ones(4, 3))
    nodes = {node.name: node for node in EventAccumulator(str(tmp_path)).Reload().Graph().node}

    def sources(name):
        return {name}.union(*map(sources, nodes[name].input))

    assert {"input/0", "Sequential/0/weight", "Sequential/1/running_var"} <= sources("output/0")
    assert nodes["output/0"].input[0].startswith("Sequential/2/tanh")
    assert model[1].training and model[1].num_batches_tracked == 0


def test_embeddings(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in 0, 1, 1:
            writer.add_embedding(nf.eye(2), ["é\tx", "007"], nf.ones(2, 3, 4, 4), step)
    assert (tmp_path / "projector_config.pbtxt").read_text().count("tensor_name") == 2
    assert (tmp_path / "00001/default/metadata.tsv").read_text("utf-8") == "é x\n007\n"
    assert np.loadtxt(tmp_path / "00001/default/tensors.tsv").tolist() == [[1, 0], [0, 1]]
    assert Image.open(tmp_path / "00000/default/sprite.png").size == (8, 8)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_a_writer_that_is_never_closed(tmp_path):
    (writer := SummaryWriter(tmp_path)).add_scalar("parent", 1)
    if not (pid := os.fork()):
        try:
            writer.add_scalar("child", 2)
            writer.close()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    del writer
    assert sorted(EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"]) == ["child", "parent"]


def test_mistakes_are_named(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        with pytest.raises(ShapeError, match="one number"):
            writer.add_scalar("x", nf.ones(2))
        with pytest.raises(ShapeError, match="'CHW' the image has 8 channels"):
            writer.add_image("x", nf.ones(8, 8, 3))
        with pytest.raises(ArgumentError, match="no finite value"):
            writer.add_histogram("x", nf.tensor([nf.nan]))
        with pytest.raises(ArgumentError, match="sizes is a list"):
            writer.add_hparams({"sizes": [1]}, {})
