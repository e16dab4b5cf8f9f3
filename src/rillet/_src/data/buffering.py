"""Streams that keep elements for later: caches, and prefetching in a thread."""

from __future__ import annotations

import contextlib
import contextvars
import os
import re
import threading
import time
import weakref
from typing import Any

from rillet._src import files
from rillet._src.codecs import records
from rillet._src.core.errors import DataLossError, OpError
from rillet._src.core.sharing import cached_property
from rillet._src.data import state
from rillet._src.data.blocks import SMALL, Block, row_bytes, stacked
from rillet._src.data.stream import AUTOTUNE, Stream, check_least, same_count

_WORTH_A_THREAD = 1e-3  # Seconds for an element. Handing over Python's lock costs more than cheaper ones do.
_AUTOMATIC_BUFFER = 4


def _compacted(block: Block) -> Block:
    arrays = [stacked(column) if row_bytes(column) <= SMALL else None for column in block.columns]
    return Block([column if array is None else array for column, array in zip(block.columns, arrays)], block.size)


class Cache(Stream):
    """The first pass that reaches the end leaves its elements for the others."""

    saved = ("source", "blocks", "position")
    opens_inputs = False
    count = staticmethod(same_count)

    def start(self, *arguments: Any) -> None:
        self.whole: Block | None = self.plan.shared.get("block")
        self.source = None if self.plan.shared else self.reopen(None)
        self.blocks: list[Block] = []
        self.position = 0

    def settle(self) -> None:
        if self.source is None:
            self.blocks = [self.whole] if self.whole else []

    def resume(self) -> None:
        if self.source is None:
            self.whole = self.plan.shared["block"] = _compacted(Block.join(self.blocks)) if self.blocks else None
            self.blocks = []

    def produce(self, wanted: int) -> Block | None:
        if self.source is None:
            block = self.whole and self.whole.part(self.position, self.position + wanted)
        elif block := self.source.read(wanted):
            self.blocks.append(block)
        self.position += block.size if block else 0
        if self.source and (block is None or (self.position == self.plan.cardinality and self.source.plan.pure)):
            self.source = None
            self.resume()
        return block


class FileCache(Stream):
    """Each pass that finds no index writes its blocks to a file of its own. At its end, the index names that file."""

    saved = ("position",)
    opens_inputs = False
    count = staticmethod(same_count)

    def start(self, *arguments: Any) -> None:
        prefix = files.as_path(arguments[0])
        self.index, self.position = f"{prefix}.rillet-index", 0
        self.source = None if files.exists(self.index) else self.reopen(None)
        self.suffix = f".rillet-data-{os.urandom(6).hex()}" if self.source else files.read_bytes(self.index).decode()
        if not re.fullmatch(r"\.rillet-data-[0-9a-f]{12}", self.suffix):
            raise DataLossError.of(f"{self.index} is damaged. Remove it to fill the cache again.")
        path = prefix + self.suffix
        self.records = iter(()) if self.source else records.tf_record_iterator(path)
        if self.source:
            self.writer = records.TFRecordWriter(path)
            self.discard = weakref.finalize(self, _discard, self.writer, path)

    def resume(self) -> None:
        behind = self.position - (self.ready.size if self.ready else 0)
        self.position, self.ready = 0, None
        while behind and (block := self.read(behind)):
            behind -= block.size

    def produce(self, wanted: int) -> Block | None:
        if self.source is None:
            record = next(self.records, None)
            block = None if record is None else state.load(record, self, is_block=True)
        elif block := self.source.read(wanted):
            self.writer.write(state.dump(_compacted(block)))
        else:
            self.source = None
            self.writer.close()
            if not files.exists(self.index):
                files.write_bytes(self.index, self.suffix.encode())
                self.discard.detach()
        self.position += block.size if block else 0
        return block


def _discard(writer: records.TFRecordWriter, path: str) -> None:
    with contextlib.suppress(OpError):  # Its folder may be gone by now.
        writer.close()
        files.remove(path)


class Prefetch(Stream):
    """Passes on cheap elements as they are. For costly ones, a thread runs whenever the buffer has room."""

    is_plain = True
    saved = ("buffer",)

    @staticmethod
    def count(counts: list[int], *arguments: Any) -> int:
        check_least(AUTOTUNE, buffer_size=arguments[0])
        return counts[0]

    def start(self, *arguments: Any) -> None:
        self.size = _AUTOMATIC_BUFFER if arguments[0] == AUTOTUNE else arguments[0]
        self.buffer: list[Any] = []  # Blocks of one element, errors, and `None` for the end.
        self.slow_reads, self.running, self.paused = 0, False, False

    @cached_property
    def changed(self) -> threading.Condition:
        return threading.Condition()

    def settle(self) -> None:
        with self.changed:
            self.paused = True
            self.changed.wait_for(lambda: not self.running)
            self.paused = False

    def _timed_read(self, wanted: int) -> Block | None:
        started = time.perf_counter()
        block = self.input.read(wanted)
        slow = block and time.perf_counter() - started > _WORTH_A_THREAD * block.size
        self.slow_reads = self.slow_reads + 1 if slow else 0
        return block

    def fetch(self) -> bool:
        """Adds to the buffer, and tells whether to go on."""
        item: Any
        try:
            item = self._timed_read(1)
        except BaseException as error:
            item = error
        with self.changed:
            self.buffer.append(item)
            wanted = self.slow_reads > 0 and len(self.buffer) < self.size and not self.paused
            self.running = isinstance(item, Block) and wanted
            self.changed.notify_all()
            return self.running

    def _launch(self) -> None:
        if not self.running and len(self.buffer) < self.size and None not in self.buffer:
            self.running = True
            arguments = _fill, weakref.ref(self)
            threading.Thread(None, contextvars.copy_context().run, "rillet-prefetch", arguments, daemon=True).start()

    def produce(self, wanted: int) -> Block | None:
        item: Any = False
        if self.running or self.buffer:  # In this order, since the thread adds to the buffer before it stops.
            with self.changed:
                self.changed.wait_for(lambda: self.buffer or not self.running)
                item = self.buffer.pop(0) if self.buffer else False
        if item is False:
            item = self._timed_read(wanted)
        if isinstance(item, BaseException):
            raise item
        if item and self.slow_reads > 2:  # The first reads also compile, and fill buffers.
            with self.changed:
                self._launch()
        return item


def _fill(reference: weakref.ref[Prefetch]) -> None:
    """Holds the stream only while it fetches, so that it ends when the iterator is dropped."""
    while (stream := reference()) is not None and stream.fetch():
        del stream
