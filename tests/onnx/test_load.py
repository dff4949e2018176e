"""Loaded graphs: ONNX's own node tests, PyTorch's exports, training, and bad files."""

import copy
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.backend.test.loader import load_model_tests
from packaging.version import Version

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import models
from nnframe.onnx.operators import OPERATORS
from tests.support.paths import ROOT

CLAIMED = {*OPERATORS, "Constant"}
# These expect the masks of NumPy's generator.
RANDOM = {f"test_training_dropout{end}" for end in ("", "_mask", "_default", "_default_mask")}
# ONNX Runtime is the oracle for these. The first counts the room that ceil_mode adds as padding.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
if Version(onnx.__version__) < Version("1.24"):  # which corrects them to the specification
    DISPUTED |= {f"test_resize_downsample_scales_{x}_align_corners" for x in ("linear", "cubic")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def written(path, text, opset=20):
    head = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>'
    onnx.save(onnx.parser.parse_model(head + text), path)
    return path


def runtime(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {end.name: x for end, x in zip(session.get_inputs(), inputs)})


def outputs(module, inputs, device="cpu"):
    result = module(*(nf.tensor(x, device=device) for x in inputs))
    return [y.numpy(force=True) for y in (result if isinstance(result, tuple) else [result])]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def test_onnxs_node_tests(path, device, monkeypatch):
    """All those of the claimed operators. Only types that nnframe lacks may be refused."""
    unclaimed = "onnx.backend.test.case.node.lppool"  # whose cases take seconds to generate
    monkeypatch.setitem(sys.modules, unclaimed, ModuleType(unclaimed))
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    passed = Counter()
    for case in cases:
        op = case.model.graph.node[0].op_type if case.model.graph.node else ""
        if op not in CLAIMED or "_expanded" in case.name or case.name in RANDOM:
            continue
        if op == "Not":  # whose tests ask for opset 1, as it has never changed
            case.model.opset_import[0].version, case.model.ir_version = 7, 3
        onnx.save(case.model, path)
        try:
            module = nf.onnx.load(path).to(device)
        except NotImplementedError as error:
            assert re.search("lacks the element type|only has tensors", str(error)), case.name
            continue
        for given_inputs, given_outputs in case.data_sets:
            inputs, wanted = [*map(as_array, given_inputs)], map(as_array, given_outputs)
            wanted = runtime(path, *inputs) if case.name in DISPUTED else wanted
            for got, want in zip(outputs(module, inputs, device), wanted, strict=True):
                assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
                pair = got.astype(float), want.astype(float)
                np.testing.assert_allclose(*pair, case.rtol, case.atol, err_msg=case.name)
        passed[op] += 1
    assert passed.keys() == set(filter(onnx.defs.has, CLAIMED))


def test_the_manual_lists_the_operators():
    page = (ROOT / "docs/guide/models.md").read_text(encoding="utf-8")
    assert re.findall(r"\w+", page.split("### Operators\n\n")[1].split("\n\n")[0]) == sorted(
        CLAIMED
    )


def test_masks_are_not_trained(path):
    text = """g (float[N, 2] x) => (float[N, 2] y)
        <float[2] keep = {1, 0}, float[2] hide = {0, -1e9}, float[2] gain = {1, 1},
         float[2] bias = {0, 0}, float[2, 2] identity = {1, 0, 0, 1}> {
        turned = Transpose(identity)
        a = MatMul(x, turned)
        b = Mul(a, gain)
        c = Mul(b, keep)
        d = Sum(c, bias, hide)
        y = Softmax(d) }"""
    module = nf.onnx.load(written(path, text))
    assert list(module.weights) == ["gain", "bias", "identity"]
    assert module(nf.ones(1, 2)).tolist() == [[1, 0]]


def test_dropout_in_training_mode(path):
    text = """g (float[N] x, bool on) => (float[N] y, bool[N] mask) <float p = {0.75}> {
        y, mask = Dropout(x, p, on) }"""
    module = nf.onnx.load(written(path, text))
    y, mask = module(nf.ones(4000), nf.tensor(True))
    assert nf.equal(y, mask * 4.0) and mask.float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert module(on=nf.tensor(False), x=nf.ones(9))[0].tolist() == [1] * 9


@settings(max_examples=60)
@given(st.data())
def test_windows_match_onnx_runtime(tmp_path_factory, data):
    def pair(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=2, max_size=2))

    op = data.draw(st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]))
    kernel = pair(2, 3)
    attrs = {"kernel_shape": kernel, "strides": pair(1, 2)}
    if auto_pad := data.draw(st.sampled_from(["", "", "", "SAME_UPPER", "SAME_LOWER", "VALID"])):
        attrs["auto_pad"] = f'"{auto_pad}"'
    else:
        attrs |= {"pads": pair(0, 1) + pair(0, 1), "dilations": pair(1, 2)}
        flags = {"MaxPool": ["ceil_mode"], "AveragePool": ["ceil_mode", "count_include_pad"]}
        attrs |= dict(zip(flags.get(op, []), pair(0, 1)))
    listed = ", ".join(f"{name} = {value}" for name, value in attrs.items())
    text = f"""g (float[1, 2, H, W] x, float[2, 2, A, B] w) => (float[1, 2, P, Q] y) {{
        y = {op} <{listed}> (x{", w" * ("Conv" in op)}) }}"""
    path = written(tmp_path_factory.mktemp("windows") / "m.onnx", text)
    inputs = nf.randn(1, 2, *pair(5, 8)).numpy(), nf.randn(2, 2, *kernel).numpy()
    (got,), (want,) = outputs(nf.onnx.load(path), inputs), runtime(path, *inputs)
    np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize("op, rows", [("RNN", 2), ("GRU", 6), ("LSTM", 8)])
def test_ragged_recurrences_match_onnx_runtime(op, rows, path):
    written(
        path,
        f"""g (float[4, 3, 5] x, float[2, R, 5] w, float[2, R, 2] r, float[2, B] b, int32[3] n,
        float[2, 3, 2] h0) => (float[4, 2, 3, 2] y, float[2, 3, 2] h) {{
        y, h = {op} <hidden_size = 2, direction = "bidirectional"> (x, w, r, b, n, h0) }}""",
    )
    shapes = (4, 3, 5), (2, rows, 5), (2, rows, 2), (2, 2 * rows), (2, 3, 2)
    inputs = [nf.randn(shape).numpy() for shape in shapes]
    inputs.insert(4, np.array([2, 0, 4], np.int32))
    module = nf.onnx.load(path)
    for got, want in zip(outputs(module, inputs), runtime(path, *inputs)):
        np.testing.assert_allclose(got, want, atol=1e-5)
    with pytest.raises(ValueError, match="weights, biases and states of the shapes"):
        outputs(module, [*inputs[:2], inputs[2][:, 1:], *inputs[3:]])


class Mixed(torch.nn.Module):
    """Its graph computes shapes, as most of PyTorch's do."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm = torch.nn.Conv2d(2, 4, 3), torch.nn.LSTM(4, 4)
        self.norm, self.fc = torch.nn.LayerNorm(4), torch.nn.Linear(4, 3)
        self.start = torch.nn.Parameter(torch.randn(1, 1, 4))

    def forward(self, x):
        x = torch.nn.functional.interpolate(self.conv(x).clamp(-1, 1), scale_factor=1.5)
        x = torch.nn.functional.pad(x, (1, 0)).flatten(2).transpose(1, 2)
        x = self.norm(torch.cat([self.start.expand(x.shape[0], -1, -1), x], 1))
        x = (x @ x.transpose(1, 2) / x.shape[0] ** 0.5).softmax(-1) @ x
        return self.fc(self.lstm(x.transpose(0, 1))[0][-1])


@pytest.mark.parametrize("opset", [11, 20])
def test_pytorchs_export_runs_compiles_and_has_its_gradients(opset, path, device):
    torch.manual_seed(0)
    theirs, x = Mixed(), torch.randn(3, 2, 4, 5)
    with warnings.catch_warnings(action="ignore"):
        free = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
        torch.onnx.export(theirs, x[:1], path, dynamo=False, opset_version=opset, **free)
    (want := theirs(x)).square().sum().backward()
    module = copy.deepcopy(nf.onnx.load(path)).to(device)
    for each in module, nf.compile(module):
        module.zero_grad()
        (got := each(nf.tensor(x.numpy(), device=device))).square().sum().backward()
        np.testing.assert_allclose(got.numpy(force=True), want.detach(), atol=1e-5)
        for key in "conv.weight", "norm.bias", "fc.weight":
            gradient = module.weights[key].grad.numpy(force=True)
            np.testing.assert_allclose(gradient, theirs.get_parameter(key).grad, atol=1e-5)


def test_fine_tuning_follows_the_original_and_exports_again(path, device):
    original = models.resnet20(3).eval().to(device)
    x, y = nf.randn(4, 3, 8, 8, device=device), nf.tensor([0, 1, 2, 0], device=device)
    nf.onnx.export(original, x, path)
    loaded, histories = nf.onnx.load(path).to(device), []
    for model in original, loaded:
        optimizer = nf.optim.SGD(model.parameters(), 0.1)

        def step(model=model, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), y)).backward()
            optimizer.step()
            return loss

        step = nf.compile(step, disable=model is original)
        histories.append([step().item() for _ in range(5)])
    assert histories[1] == pytest.approx(histories[0], abs=1e-4)
    assert histories[1][-1] < histories[1][0] - 0.01
    nf.onnx.export(loaded, x, path)
    want = original(x[:3]).numpy(force=True)
    np.testing.assert_allclose(runtime(path, x[:3].numpy(force=True))[0], want, atol=1e-4)


SMALL = """g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {1, 2}, float half = {0.5}> {
    a = Mul(x, w)  y = Mul(a, half) }"""


def test_weights_beside_the_file_and_local_functions(path):
    text = SMALL.replace("y = Mul", "y = local.Times")
    text += '<domain: "local", opset_import: ["" : 20]> Times (p, q) => (r) { r = Mul(p, q) }'
    model = onnx.load(written(path, text))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([4, 6]), "w"))
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    module = nf.onnx.load(path)
    assert module(nf.ones(1, 2)).tolist() == [[2, 3]] and [*module.state_dict()] == ["weights.w"]
    for damage in (lambda file: file.write_bytes(b"\0")), Path.unlink:
        damage(path.with_name("data"))
        with pytest.raises(nf.errors.FileError, match=r"model\.onnx"):
            nf.onnx.load(path)


def test_external_data_behind_links_as_in_a_cache(path, tmp_path):
    text = "g (float[2] x) => (float[2] y) { c = Constant <value = float[1] {0}> ()"
    model = onnx.load(written(path, text + " s = Add(x, c)  y = Mul(s, x) }"))
    stored = onnx.numpy_helper.from_array
    model.graph.initializer.append(stored(np.float32([4, 6]), "w"))
    model.graph.node[0].attribute[0].t.CopyFrom(stored(np.float32([1])))
    model.graph.node[2].input[1] = "w"
    options = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **options)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in path.name, "data":
        (snapshot / name).symlink_to(f"../{name}")
    assert nf.onnx.load(snapshot / path.name)(nf.ones(2)).tolist() == [8, 12]

    for location in "../data", str(tmp_path / "data"), "..\\data":
        model.graph.initializer[0].external_data[0].value = location
        (snapshot / "other.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(nf.errors.FileError, match="outside its folder"):
            nf.onnx.load(snapshot / "other.onnx")


@pytest.mark.parametrize(
    "body, opset, message",
    [
        ("a = Det(x)  y = local.Mine(a)", 20, r"operator\(s\) Det, local.Mine\."),
        ("y = Cast <to = 13> (x)", 20, "element type UINT64"),
        ("y = RNN <clip = 1.0> (x, x, x)", 20, r"RNN's attribute\(s\) clip"),
        ("y = Relu(x)", 6, "opset 6"),
        ("y = Relu(x)", 99, "opset 99"),
    ],
)
def test_refusals_name_the_cause(body, opset, message, path):
    with pytest.raises(NotImplementedError, match=message):
        nf.onnx.load(written(path, f"g (float[2] x) => (float[2] y) {{ {body} }}", opset))


def test_wrong_inputs(path):
    module = nf.onnx.load(written(path, SMALL))
    for inputs, error, message in [
        ([], ValueError, r"takes \(x: float32\[N, 2\]\), but got 0"),
        ([nf.ones(2, 3)], ValueError, r"the shape \(2, 3\)"),
        ([nf.ones(2, 2).double()], TypeError, "got float64"),
        ([np.ones((2, 2))], TypeError, "numpy.ndarray"),
    ]:
        with pytest.raises(error, match=message):
            module(*inputs)
    with pytest.raises(ValueError, match=r"(?s)do not broadcast.*In the Mul node 'a'"):
        nf.onnx.load(written(path, SMALL.replace("2] x", "3] x")))(nf.ones(1, 3))


def test_damaged_files(path):
    whole = written(path, SMALL).read_bytes()
    unsorted = written(path, SMALL.replace("Mul(x, w)", "Mul(y, w)")).read_bytes()
    short = written(path, SMALL.replace("float[2] w", "float[2000000000] w")).read_bytes()
    for data in b"", b"<html>Not found</html>", whole[:40], whole[:-3], unsorted, short:
        path.write_bytes(data)
        with pytest.raises(
            nf.errors.FileError, match=r"model\.onnx is cut off, damaged or no ONNX"
        ):
            nf.onnx.load(path)
    with pytest.raises(FileNotFoundError):
        nf.onnx.load(path.with_name("absent.onnx"))
