"""TensorFlow 1's summaries: tensors of serialized messages, which a script fetches and hands to a `FileWriter`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from rillet._src.codecs import protos
from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.graph.scopes import get_default_graph
from rillet._src.ops import arithmetic, logic, reductions, strings
from rillet._src.summaries import events, kinds

_COLLECTION = "summaries"


@kernel("_ScalarSummary", "string, float32 -> summary: string", shape=lambda *_: (), differentiable=False)
def _scalar_summary(tag: Array, value: Array) -> Array:
    return boxed(protos.Summary(value=[{"tag": tag.item(), "simple_value": float(value)}]).SerializeToString())


def _collected(make: Callable[[str], Tensor], name: str, collections: Any, family: str | None = None) -> Tensor:
    graph, prefix = get_default_graph(), f"{family}/" if family else ""
    summary = make(prefix + graph.unique_name(prefix + name))
    graph.add_to_collections([_COLLECTION] if collections is None else collections, summary)
    return summary


def _of_plugin(plugin: str, tensor: Any) -> Callable[[str], Tensor]:
    return lambda tag: events.tensor_summary(tag, tensor, kinds.metadata(plugin))


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Tensor:
    return _collected(lambda tag: _scalar_summary(tag, kinds.as_scalar(tensor)), name, collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Tensor:
    return _collected(_of_plugin("histograms", kinds.histogram_buckets(values, 30)), name, collections, family)


def image(name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None) -> Tensor:
    """Each image of floats is scaled to fill the range. If it has negative values, zero becomes mid grey."""
    images = convert_to_tensor(tensor)
    if images.dtype.is_floating:
        scaled = arithmetic.divide_no_nan(images, reductions.reduce_max(abs(images), [1, 2, 3], keepdims=True))
        images = logic.select(reductions.reduce_min(images, [1, 2, 3], keepdims=True) < 0, scaled / 2 + 0.5, scaled)
    return _collected(_of_plugin("images", kinds.image_files_of(images, max_outputs)), name, collections, family)


def text(name: str, tensor: Any, collections: Any = None) -> Tensor:
    return _collected(_of_plugin("text", convert_to_tensor(tensor, dtypes.string)), name, collections)


def merge(inputs: Sequence[Any], collections: Any = None, name: str | None = None) -> Tensor:
    # Serialized messages merge by being joined.
    return _collected(lambda _: strings.join(list(inputs)), name or "Merge", collections or [])


def merge_all(key: str = _COLLECTION, scope: str | None = None, name: str | None = None) -> Tensor | None:
    summaries = get_default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


class FileWriter:
    """Writes summaries, and graphs, to a new event file in `logdir`."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir, self._settings = logdir, (max_queue, flush_secs, filename_suffix or "")
        self._file = events.EventFile(logdir, *self._settings)
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> Any:
        return self._logdir

    def add_event(self, event: Any) -> None:
        self._file.add(protos.adopt(protos.Event, event))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        summary = events.parsed(summary) if isinstance(summary, bytes) else protos.adopt(protos.Summary, summary)
        self.add_event(protos.Event(summary=summary, step=int(global_step or 0)))

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        graph = graph_def if graph is None else graph
        message = graph.as_graph_def() if hasattr(graph, "as_graph_def") else graph
        self.add_event(protos.Event(graph_def=message.SerializeToString(), step=int(global_step or 0)))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def reopen(self) -> None:
        if self._file.closed:
            self._file = events.EventFile(self._logdir, *self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
