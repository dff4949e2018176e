"""Prediction on a real Spark, which runs in this machine and listens on loopback alone."""

import signal
import sys

import numpy as np
import pytest

import nnframe as nf
from nnframe import nn
from nnframe.distributed.spark import predict

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # starts sooner
        "spark.ui.enabled": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder),
    }
    handler = signal.getsignal(signal.SIGINT)  # Spark replaces it, and never puts it back
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[1]").config(map=options).getOrCreate()
        yield session
        session.stop()
    signal.signal(signal.SIGINT, handler)


def frame_of(spark, values, kind, partitions=1):
    rows = spark.sparkContext.parallelize(list(enumerate(values)), partitions)
    return spark.createDataFrame(rows, f"id int, x {kind}")


def test_a_cnn_with_null_rows_and_empty_partitions(spark):
    class Network(nn.Module):  # which the executors cannot import
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
            self.head = nn.Linear(4, 3)

        def forward(self, x):
            return self.head(self.features(x).relu().mean((2, 3)))

    model, images = Network(), nf.randn(9, 1, 6, 6)
    nulls = {0, 3, 4, 5, 8}  # the second of the three partitions has nothing else
    values = [None if i in nulls else x for i, x in enumerate(images.tolist())]
    frame = frame_of(spark, values, "array<array<array<double>>>", 3)
    frame = frame.union(frame_of(spark, [], "array<array<array<double>>>", 2))
    result = predict(nf.distributed.DataParallel(model), frame, "x", batch_size=2)
    assert model.training
    expected = model.eval()(images).tolist()
    nn.init.zeros_(model.head.weight)  # too late to matter

    assert result.dtypes == [*frame.dtypes, ("prediction", "array<float>")]
    rows = sorted(result.collect(), key=lambda row: row.id)
    assert [row.x for row in rows] == values
    assert [row.prediction for row in rows] == [
        None if i in nulls else pytest.approx(y, abs=1e-5) for i, y in enumerate(expected)
    ]


def test_tokens_vectors_numbers_and_flat_images(spark):
    from pyspark.ml.linalg import Vectors

    embedding, linear = nn.Embedding(5, 2), nn.Linear(1, 1).double()
    conv, image = nn.Conv2d(1, 1, 2), nf.arange(4.0).view(1, 1, 2, 2)
    row = 0, [4, 1], Vectors.sparse(4, {1: 1, 2: 2, 3: 3}), 0.1
    nulls = 1, None, None, None
    frame = spark.createDataFrame([row, nulls], ["id", "tokens", "flat.image", "number"])
    frame = predict(embedding, frame.coalesce(1), "tokens", output="a")
    frame = predict(conv, frame, "flat.image", output="b", shape=(1, 2, 2))
    first, second = predict(linear, frame, "number", output="c").collect()
    np.testing.assert_allclose(first.a, embedding(nf.tensor([4, 1])).flatten().tolist())
    np.testing.assert_allclose(first.b, conv(image).item(), atol=1e-6)
    np.testing.assert_allclose(first.c, linear(nf.tensor([0.1], dtype=nf.double)).item(), 1e-14)
    assert first["flat.image"] == row[2] and (second.a, second.b, second.c) == (None, None, None)


@pytest.mark.parametrize(
    ("model", "values", "options", "words"),
    [
        (nn.Identity(), [[1.0], [1.0, 2.0]], {}, "differ in length, as 1 and 2"),
        (nn.Identity(), [[1.0, None]], {}, "has a null inside"),
        (nn.Identity(), [[1.0]], {"shape": (2, 2)}, "do not make the shape"),
        (nn.LSTM(1, 1), [[1.0]], {}, "must return one tensor"),
        (nn.Identity(), [], {"column": "y"}, "no column 'y'"),
        (nn.Identity(), [], {"output": "ID"}, "column 'ID' already"),
        (nn.Identity(), [], {"batch_size": 0}, "at least 1"),
        (len, [], {}, "expected a Module"),
    ],
)
def test_bad_input_names_its_cause(spark, model, values, options, words):
    frame = frame_of(spark, values, "array<float>")
    with pytest.raises(Exception, match=words):
        predict(model, frame, **{"column": "x"} | options).collect()


def test_text_is_refused_before_any_work(spark):
    with pytest.raises(TypeError, match=r"x is array<string>.*Cast it"):
        predict(nn.Identity(), frame_of(spark, [], "array<string>"), "x")


def test_prediction_needs_no_spark_context_or_rdd(spark, monkeypatch):
    """Spark Connect has neither. Classic Spark gets them back for its own `mapInArrow`."""
    frame, model = frame_of(spark, [[1.0, 2.0]], "array<double>"), nn.Linear(2, 1)

    def map_in_arrow(self, *args):
        monkeypatch.undo()
        return self.mapInArrow(*args)

    monkeypatch.setattr(type(frame), "mapInArrow", map_in_arrow)
    monkeypatch.setattr(type(spark), "sparkContext", None)
    monkeypatch.setattr(type(frame), "rdd", None)
    (row,) = predict(model, frame, "x").collect()
    assert row.prediction == pytest.approx(model(nf.tensor([1.0, 2.0])).tolist())
