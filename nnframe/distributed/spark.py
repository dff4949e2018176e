"""A model's predictions for the rows of a Spark DataFrame."""

from __future__ import annotations

import copy
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.distributed.parallel import DataParallel
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.modules.module import Module
from nnframe.ops.io.interop import as_tensor

__all__ = ["predict"]


@dataclass
class _Task:
    """What an executor does with a partition. It replaces the last column by the predictions."""

    model: bytes  # pickled. Spark broadcasts a large task itself, and Spark Connect cannot
    column: str
    shape: Sequence[int] | None
    batch_size: int
    device: str
    dtype: DType

    def __call__(self, partition: Iterator[Any]) -> Iterator[Any]:
        model = pickle.loads(self.model).to(self.device)
        for records in partition:
            last = records.num_columns - 1
            for start in range(0, records.num_rows, self.batch_size):
                batch = records.slice(start, self.batch_size)
                results = self._predictions(model, batch.column(last))
                yield batch.set_column(last, batch.schema.names[last], results)

    def _predictions(self, model: Module, rows: Any) -> Any:
        arrow, present = extra("pyarrow", "spark"), rows.drop_null()
        results: Array = np.empty((0, 0), self.dtype.numpy)
        if len(present):
            x = as_tensor(self._stacked(present), device=self.device)
            like = next((p.dtype for p in model.parameters()), self.dtype)
            with using(grad=False):
                y = model(x.to(like if x.is_floating_point() else dtypes.int64))
            if not isinstance(y, Tensor) or y.shape[:1] != x.shape[:1]:
                raise ShapeError(
                    f"spark.predict: the model must return one tensor with a row for each of the "
                    f"{len(x)} inputs, but gave {getattr(y, '_spec', type(y).__name__)}."
                )
            results = y.to("cpu", self.dtype).numpy().reshape(len(x), -1)
        nulls = rows.is_null()
        ends = np.cumsum([False, *~nulls.to_numpy(zero_copy_only=False)]) * results.shape[1]
        return arrow.ListArray.from_arrays(ends, results.ravel(), mask=nulls)

    def _stacked(self, rows: Any) -> Array:
        values, shape = rows, []
        while hasattr(values, "value_lengths"):
            if len(lengths := values.value_lengths().unique()) > 1:
                raise ShapeError(
                    f"spark.predict: the arrays in {self.column} differ in length, as "
                    f"{lengths[0]} and {lengths[1]}. Pad them to one."
                )
            shape += lengths.to_pylist()
            if (values := values.flatten()).null_count:
                raise ArgumentError(
                    f"spark.predict: an array in {self.column} has a null inside. "
                    "Fill it in, or make the whole row null."
                )
        if self.shape is not None and math.prod(self.shape) != math.prod(shape):
            raise ShapeError(
                f"spark.predict: a row of {self.column} has {math.prod(shape)} numbers, "
                f"which do not make the shape {tuple(self.shape)}."
            )
        array: Array = values.to_numpy(zero_copy_only=False, writable=True)
        return array.reshape(len(rows), *((shape or [1]) if self.shape is None else self.shape))


def _numbers(frame: Any, column: str) -> Any:
    """Return the column as numbers, or as arrays of them."""
    types = extra("pyspark.sql.types", "spark")
    if column not in frame.columns:
        raise ArgumentError(f"spark.predict: there is no column {column!r} in {frame.columns}.")
    values, kind = frame[f"`{column.replace('`', '``')}`"], frame.schema[column].dataType
    if kind.simpleString() == "vector":
        arrays = extra("pyspark.ml.functions", "spark").vector_to_array(values)
        return extra("pyspark.sql.functions", "spark").when(values.isNotNull(), arrays)
    element = kind
    while isinstance(element, types.ArrayType):
        element = element.elementType
    if not isinstance(element, types.IntegralType | types.FloatType | types.DoubleType):
        raise DTypeError(
            f"spark.predict: {column} is {kind.simpleString()}, but must hold floats, integers, "
            "arrays of those or MLlib vectors. Cast it first."
        )
    return values


def predict(
    model: Module,
    frame: Any,
    column: str,
    *,
    output: str = "prediction",
    shape: Sequence[int] | None = None,
    batch_size: int = 256,
    device: str = "cpu",
) -> Any:
    """Return `frame` with one more column: the model's result for each row, as a flat array.

    The model is copied as it is now, and runs in eval mode. A row of `column` is one input, which
    gets `shape` if that is given. A null gives a null.
    """
    sql = extra("pyspark.sql", "spark")
    if not isinstance(model, Module) or not isinstance(frame, sql.DataFrame):
        raise DTypeError(
            "spark.predict: expected a Module and a Spark DataFrame, not "
            f"{type(model).__name__} and {type(frame).__module__}.{type(frame).__name__}."
        )
    if output.lower() in map(str.lower, frame.columns):
        raise ArgumentError(f"spark.predict: there is a column {output!r} already. Pass output=.")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise ArgumentError(f"spark.predict: batch_size must be at least 1, not {batch_size!r}.")
    names = [*frame.columns, output]  # mapInArrow stumbles over some, such as those with a dot
    inputs = frame.withColumn(output, _numbers(frame, column)).toDF(*map(str, range(len(names))))

    snapshot = copy.deepcopy(model.module if isinstance(model, DataParallel) else model).cpu()
    wide = any(p.dtype is dtypes.float64 for p in snapshot.parameters())
    data = extra("pyspark.cloudpickle", "spark").dumps(snapshot.eval())  # takes a script's classes
    dtype = dtypes.float64 if wide else dtypes.float32
    numbers = sql.types.ArrayType(sql.types.DoubleType() if wide else sql.types.FloatType())
    schema = inputs.schema[:-1].add(inputs.columns[-1], numbers)
    task = _Task(data, column, shape, batch_size, device, dtype)
    return inputs.mapInArrow(task, schema).toDF(*names)
