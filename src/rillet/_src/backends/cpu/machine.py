"""The fixed native code: the entry from Python, the interpreter of step tables, and the thread pool.

A table is an int64 array. After a header, each step is a kernel's address, its own length, its number of work items,
their cost, and the kernel's arguments; or one of the small numbers below in the address's place.
"""

from __future__ import annotations

from typing import Any

from rillet._src.backends.cpu.target import Target
from rillet._src.backends.llvm.builder import Builder, Val, module

# `JUMP, distance` and `JUMP_UNLESS, distance, slot, offset`. A chain starts as a kernel does, with blocks for items.
# Block `b` starts at row `b * numerator // denominator`. The arguments are the most threads that the chain has scratch
# for, its number of windows, those two numbers, its rows, and those of a full block. Then comes where the steps start
# for a full block, any other, and besides for the first and the last. Each window has a slot, an offset, and how far
# that moves with each row and thread.
END, JUMP, JUMP_UNLESS, CHAIN = range(4)
# The header says whether the call is long enough to release the GIL, and whether to find out if threads help it.
RELEASES, TUNES, _CALLS, _ALONE, _BEST, _BEST_TRIED, HEADER = range(7)
_TUNING_PERIOD, _TRIED = 512, range(6, 10)  # Which calls in each period go the other way.
_MOST_THREADS, _WINDOW_COUNT, _NUMERATOR, _DENOMINATOR, _ROWS, _FULL_ROWS = range(4, 10)
FULL_STEPS, _OTHER_STEPS, _FIRST_STEPS, _LAST_STEPS, _WINDOWS = range(10, 15)
FAILED, NOT_CONTIGUOUS, _INTERRUPTED = 1, 2, 3

PARALLEL_COST = 32_000  # Below this, moving the data to another core costs more than that core saves.
_CHUNK_COST, _CHUNKS_PER_THREAD = 8_000, 16
_SPINS = 10_000  # A few hundred microseconds.
_POLL_COST = 1 << 25  # How much work a loop does between looks for Ctrl-C and cancellation.

# The pool's words. Those that different threads write are a cache line apart.
POLL, THREADS, _STARTED, _OWNED, LOG = range(5)  # `POLL` is a Python function, which raises to end a loop.
_GENERATION, _OPEN, _STEP, _SLOTS, _CHUNKS, _TEAM = range(8, 14)
_INSIDE, _STATUS = 16, 17
_WORKERS, _WORKER_WORDS = 24, 16
_NEXT, _ASLEEP, _LOCK, _NUMBER = 0, 8, 9, 10

# A log starts with its length, its room and the address of `timespec_get`. An entry is a step's address and two times.
LOG_HEADER, LOG_ENTRY = 3, 5

_C_CONTIGUOUS_AND_ALIGNED = 0x101
ARRAY_DATA, ARRAY_DIMS, _ARRAY_FLAGS = (object.__basicsize__ // 8 + word for word in (0, 2, 6))

PYTHON_FUNCTIONS = """
    PyLong_FromLong PyEval_SaveThread PyEval_RestoreThread PyErr_CheckSignals PyObject_CallNoArgs Py_DecRef
    PyThread_start_new_thread PyThread_allocate_lock PyThread_acquire_lock PyThread_release_lock
""".split()  # noqa: SIM905


def pool_words(threads: int) -> int:
    return _WORKERS + _WORKER_WORDS * threads


class Function(Builder):
    def word(self, base: Val, index: Any) -> Val:
        return self.address(base, "i64", index)

    def get(self, base: Val, index: Any = 0, kind: str = "i64") -> Val:
        return self.load(self.word(base, index), kind)

    def observe(self, base: Val, index: Any) -> Val:
        return self.emit(f"load atomic i64, {self.word(base, index)} seq_cst, align 8", "i64")

    def update(self, how: str, base: Val, index: Any, value: Any) -> Val:
        """Atomically. Returns the old value."""
        return self.emit(f"atomicrmw {how} {self.word(base, index)}, {self.alike(value)[0]} seq_cst", "i64")

    def variable(self, initial: Any) -> Val:
        cell = self.stack("i64")
        self.store(cell, initial)
        return cell

    def own(self, name: str, kind: str, *args: Any) -> Val:
        return self.call(name, kind, *[self.alike(arg)[0] for arg in args], external=False)

    def is_plain(self, array: Val) -> Val:
        return (self.get(array, _ARRAY_FLAGS, "i32") & _C_CONTIGUOUS_AND_ALIGNED).equals(_C_CONTIGUOUS_AND_ALIGNED)

    def worker(self, pool: Val, number: Any) -> Val:
        return self.word(pool, number * _WORKER_WORDS + _WORKERS)

    def pause(self, target: Target) -> None:
        if target.is_x86:
            self.call("llvm.x86.sse2.pause", "")
        else:
            self.call("llvm.aarch64.hint", "", self.constant(1, "i32"))

    def float_mode(self, target: Target) -> Val:
        if not target.is_x86:
            return self.call("llvm.aarch64.get.fpcr", "i64")
        cell = self.stack("i32")
        self.call("llvm.x86.sse.stmxcsr", "", cell)
        return self.load(cell, "i32")

    def set_float_mode(self, target: Target, mode: Val) -> None:
        if target.is_x86:
            cell = self.stack("i32")
            self.store(cell, mode)
            self.call("llvm.x86.sse.ldmxcsr", "", cell)
        else:
            self.call("llvm.aarch64.set.fpcr", "", mode)

    def flush_denormals(self, target: Target) -> Val:
        """Returns the mode to restore."""
        mode = self.float_mode(target)
        self.set_float_mode(target, mode | (0x8040 if target.is_x86 else 1 << 24))
        return mode


def _perform(f: Function, target: Target) -> str:
    """Does a range of a step's items. A chain's kernels may use the pool, if the chain itself does not."""
    pool, step, slots, begin, end, me = f.arguments
    with f.when(f.get(step).differs(CHAIN)):
        f.leave(f.call(f.get(step, 0, "ptr"), "i32", f.word(step, 4), slots, begin, end).to("zext", "i64"))
    count = f.get(step, _WINDOW_COUNT)
    windows = f.stack("i64", count)
    with f.loop(begin, end) as block:
        row, stop = ((block.index + k) * f.get(step, _NUMERATOR) // f.get(step, _DENOMINATOR) for k in (0, 1))
        with f.loop(0, count) as each:
            slot, offset, per_row, per_thread = (f.get(step, each.index * 4 + (_WINDOWS + k)) for k in range(4))
            f.store(f.word(windows, each.index), f.get(slots, slot) + offset + row * per_row + me * per_thread)

        def run(which: Any) -> None:
            table = f.word(step, f.get(step, which) - HEADER)
            with f.when(f.own("interpret", "i64", pool, table, windows, f.constant(0, "ptr")).differs(0)):
                f.leave(f.constant(FAILED))

        rows = f.get(step, _ROWS)
        run((f.smaller(stop, rows) - row).equals(f.get(step, _FULL_ROWS)).select(FULL_STEPS, _OTHER_STEPS))
        for applies, which in (row.equals(0), _FIRST_STEPS), (stop >= rows, _LAST_STEPS):
            with f.when(applies):
                run(which)
    return f.finish(f.constant(0))


def _claim(f: Function, target: Target) -> str:
    """Does chunks until none is left: first its own share, so that a core keeps its data, then others'."""
    pool, me = f.arguments
    step, slots = f.get(pool, _STEP, "ptr"), f.get(pool, _SLOTS, "ptr")
    chunks, team, items = f.get(pool, _CHUNKS), f.get(pool, _TEAM), f.get(step, 2)
    with f.loop(0, team) as turn:
        owner = (me + turn.index) % team
        with f.forever() as done:
            chunk = f.update("add", f.worker(pool, owner), _NEXT, 1)
            with f.when(chunk >= (owner + 1) * chunks // team):
                f.jump(done)
            begin, end = chunk * items // chunks, (chunk + 1) * items // chunks
            with f.when(f.own("perform", "i64", pool, step, slots, begin, end, me).differs(0)):
                f.update("xchg", pool, _STATUS, FAILED)
    return f.finish()


def _serve(f: Function, target: Target) -> str:
    [me] = f.arguments
    number = f.get(me, _NUMBER)
    pool = f.word(me, 0 - (number * _WORKER_WORDS + _WORKERS))
    f.flush_denormals(target)
    seen, spins = f.variable(-1), f.variable(0)
    with f.forever():
        generation = f.observe(pool, _GENERATION)
        with f.when(generation.differs(f.get(seen))):
            f.store(seen, generation)
            # The caller waits only for those who are inside, and a job that has closed is not entered.
            f.update("add", pool, _INSIDE, 1)
            with f.when(f.observe(pool, _OPEN).differs(0)), f.when(number < f.get(pool, _TEAM)):
                f.own("claim", "", pool, number)
                f.store(spins, 0)
            f.update("sub", pool, _INSIDE, 1)
        f.pause(target)
        f.store(spins, f.get(spins) + 1)
        with f.when(f.get(spins) > _SPINS):
            f.store(spins, 0)
            f.update("xchg", me, _ASLEEP, 1)
            with f.forever() as awake:
                with (
                    f.when(f.observe(pool, _GENERATION).differs(f.get(seen))),
                    f.when(f.update("xchg", me, _ASLEEP, 0).equals(1)),
                ):
                    f.jump(awake)
                f.call("PyThread_acquire_lock", "i32", f.get(me, _LOCK, "ptr"), f.constant(1, "i32"))
                f.jump(awake)
    return f.finish()


def _share(f: Function, target: Target) -> str:
    """Runs one step, on the pool if it is worth it and no other call has the pool."""
    pool, step, slots = f.arguments
    items, cost, threads = f.get(step, 2), f.get(step, 3), f.get(pool, THREADS)
    with f.when(items <= 0):
        f.leave(f.constant(0))
    is_chain = f.get(step).equals(CHAIN)
    threads = is_chain.select(f.smaller(threads, f.get(step, _MOST_THREADS)), threads)
    # A few long blocks that do not divide among the threads are better shared a kernel at a time.
    is_uneven = is_chain & (items < threads * 4) & (items % threads).differs(0) & (cost > items * 32 * PARALLEL_COST)
    with f.when((cost < PARALLEL_COST) | (items < 2) | (threads < 2) | is_uneven | f.observe(pool, _OWNED).differs(0)):
        f.leave(f.own("perform", "i64", pool, step, slots, 0, items, 0))
    with f.when(f.update("xchg", pool, _OWNED, 1).differs(0)):
        f.leave(f.own("perform", "i64", pool, step, slots, 0, items, 0))
    chunks = f.smaller(f.smaller(items, cost // _CHUNK_COST), threads * _CHUNKS_PER_THREAD)
    team = f.smaller(threads, chunks)
    with f.loop(f.get(pool, _STARTED) + 1, team, maybe_empty=True) as new:
        worker, lock = f.worker(pool, new.index), f.call("PyThread_allocate_lock", "ptr")
        f.call("PyThread_acquire_lock", "i32", lock, f.constant(1, "i32"))
        f.store(f.word(worker, _LOCK), lock)
        f.store(f.word(worker, _NUMBER), new.index)
        f.call("PyThread_start_new_thread", "i64", Val(f, "@serve", "ptr"), worker)
        f.store(f.word(pool, _STARTED), new.index)
    for index, value in (_STEP, step), (_SLOTS, slots), (_CHUNKS, chunks), (_TEAM, team), (_STATUS, 0):
        f.store(f.word(pool, index), value)
    with f.loop(0, team) as each:
        f.store(f.word(f.worker(pool, each.index), _NEXT), each.index * chunks // team)
    f.update("xchg", pool, _OPEN, 1)
    f.update("add", pool, _GENERATION, 1)
    with f.loop(1, team) as each:
        worker = f.worker(pool, each.index)
        with f.when(f.observe(worker, _ASLEEP).differs(0)), f.when(f.update("xchg", worker, _ASLEEP, 0).equals(1)):
            f.call("PyThread_release_lock", "", f.get(worker, _LOCK, "ptr"))
    f.own("claim", "", pool, 0)
    f.update("xchg", pool, _OPEN, 0)
    with f.forever() as finished:
        with f.when(f.observe(pool, _INSIDE).equals(0)):
            f.jump(finished)
        f.pause(target)
    status = f.get(pool, _STATUS)
    f.update("xchg", pool, _OWNED, 0)
    return f.finish(status)


def _log_time(f: Function, log: Val, step: Val, ends: bool) -> None:
    with f.when(log.differs(0)):
        length = f.get(log)
        with f.when(length < f.get(log, 1)):
            entry = f.word(log, length * LOG_ENTRY + LOG_HEADER)
            f.call(f.get(log, 2, "ptr"), "i32", f.word(entry, 3 if ends else 1), f.constant(1, "i32"))
            f.store(*((log, length + 1) if ends else (entry, step)))


def _interpret(f: Function, target: Target) -> str:
    """`thread` points to the saved Python thread, or inside a chain is null. A table with loops releases the GIL."""
    pool, table, slots, thread = f.arguments
    at, spent = f.variable(HEADER), f.variable(0)
    log = thread.differs(0).select(f.get(pool, LOG, "ptr"), 0)
    with f.forever():
        here = f.get(at)
        step = f.word(table, here)
        kind = f.get(step)
        with f.when(kind.equals(END)):
            f.leave(f.constant(0))
        with f.when(kind.equals(JUMP)):
            f.store(at, here + f.get(step, 1))
            with f.when((f.get(step, 1) < 0) & (f.get(spent) > _POLL_COST) & thread.differs(0)):
                f.store(spent, 0)
                f.call("PyEval_RestoreThread", "", f.load(thread, "ptr"))
                result = f.variable(0)
                with f.when(f.call("PyErr_CheckSignals", "i32").equals(0)):
                    f.store(result, f.call("PyObject_CallNoArgs", "ptr", f.get(pool, POLL, "ptr")))
                    f.call("Py_DecRef", "", f.get(result, 0, "ptr"))
                f.store(thread, f.call("PyEval_SaveThread", "ptr"))
                with f.when(f.get(result).equals(0)):
                    f.leave(f.constant(_INTERRUPTED))
        with f.when(kind.equals(JUMP_UNLESS)):
            flag = f.load(f.address(f.get(slots, f.get(step, 2), "ptr"), "i8", f.get(step, 3)), "i8")
            f.store(at, here + flag.equals(0).select(f.get(step, 1), 4))
            f.store(spent, f.get(spent) + 20)
        with f.when(kind > JUMP_UNLESS):
            _log_time(f, log, step, ends=False)
            with f.when(f.own("share", "i64", pool, step, slots).differs(0)):
                f.leave(f.constant(FAILED))
            _log_time(f, log, step, ends=True)
            f.store(at, here + f.get(step, 1))
            f.store(spent, f.get(spent) + f.get(step, 3) + 20)
    return f.finish(f.constant(0))


def _run_tuned(f: Function, target: Target) -> str:
    """Whether threads speed up a short call depends on how far apart the cores are, so it is timed both ways."""
    pool, table, slots, thread = f.arguments
    with f.when(f.get(table, TUNES).equals(0)):
        f.leave(f.own("interpret", "i64", pool, table, slots, thread))
    phase = f.get(table, _CALLS)
    f.store(f.word(table, _CALLS), (phase + 1) % _TUNING_PERIOD)
    is_trial = (phase >= _TRIED.start) & (phase < _TRIED.stop)
    no_pool = f.stack("i64", _GENERATION)
    f.store(no_pool, f.vector([word == THREADS for word in range(_GENERATION)], "i64"))
    f.store(f.word(no_pool, POLL), f.get(pool, POLL))
    clock = "llvm.readcyclecounter" if target.is_x86 else "llvm.readsteadycounter"
    start = f.call(clock, "i64")
    status = f.own(
        "interpret", "i64", (f.get(table, _ALONE).differs(0) ^ is_trial).select(no_pool, pool), table, slots, thread
    )
    spent, best = f.call(clock, "i64") - start, f.word(table, is_trial.select(_BEST_TRIED, _BEST))
    f.store(best, (phase.equals(0) | phase.equals(_TRIED.start)).select(spent, f.smaller(spent, f.get(best))))
    with f.when(phase.equals(_TRIED.stop - 1) & (f.get(table, _BEST_TRIED) < f.get(table, _BEST))):
        f.store(f.word(table, _ALONE), f.get(table, _ALONE) ^ 1)
    return f.finish(status)


def _enter(f: Function, target: Target) -> str:
    """A CPython fast-call function, `enter(table, addresses, arena, *arrays)`, whose `self` is the pool.

    The slots are the arena, the int64 `addresses`, and the arrays.
    """
    pool, args, count = f.arguments
    table, addresses, arena = (f.get(args, index, "ptr") for index in range(3))
    table, fixed = f.get(table, ARRAY_DATA, "ptr"), f.get(f.get(addresses, ARRAY_DIMS, "ptr"))
    slots = f.stack("i64", fixed + count)
    f.store(slots, f.get(arena, ARRAY_DATA))
    with f.loop(0, fixed, maybe_empty=True) as each:
        f.store(f.word(slots, each.index + 1), f.get(f.get(addresses, ARRAY_DATA, "ptr"), each.index))
    with f.loop(3, count, maybe_empty=True) as each:
        array = f.get(args, each.index, "ptr")
        with f.when(~f.is_plain(array)):
            f.leave(f.call("PyLong_FromLong", "ptr", f.constant(NOT_CONTIGUOUS)))
        f.store(f.word(slots, fixed + each.index - 2), f.get(array, ARRAY_DATA))
    thread, releases = f.stack("ptr"), f.get(table, RELEASES).differs(0)
    with f.when(releases):
        f.store(thread, f.call("PyEval_SaveThread", "ptr"))
    mode = f.flush_denormals(target)
    status = f.own("run_tuned", "i64", f.get(pool, ARRAY_DATA, "ptr"), table, slots, thread)
    f.set_float_mode(target, mode)
    with f.when(releases):
        f.call("PyEval_RestoreThread", "", f.load(thread, "ptr"))
    with f.when(status.equals(_INTERRUPTED)):
        f.leave(f.constant(0, "ptr"))
    return f.finish(f.call("PyLong_FromLong", "ptr", status))


def generate(target: Target) -> str:
    declarations: set[str] = set()
    signatures = [
        (_perform, "i64", ["ptr"] * 3 + ["i64"] * 3),
        (_claim, "void", ["ptr", "i64"]),
        (_serve, "void", ["ptr"]),
        (_share, "i64", ["ptr"] * 3),
        (_interpret, "i64", ["ptr"] * 4),
        (_run_tuned, "i64", ["ptr"] * 4),
        (_enter, "ptr", ["ptr", "ptr", "i64"]),
    ]
    functions = [
        build(Function(build.__name__[1:], result, args, declarations), target) for build, result, args in signatures
    ]
    return module(functions, declarations, target.attributes)
