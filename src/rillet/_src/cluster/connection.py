"""`Cluster`: the workers of this program, and the names of their devices."""

from __future__ import annotations

import atexit
import collections
import threading
from collections.abc import Collection, Sequence
from typing import Any, Self

from rillet._src.cluster import starting
from rillet._src.cluster.device import RemoteDevice
from rillet._src.cluster.requests import Peer, Reply, answers
from rillet._src.cluster.worker import Worker
from rillet._src.core import extras, settings
from rillet._src.core.errors import FailedPreconditionError, UnavailableError
from rillet._src.graph.devices import device_parts
from rillet._src.runtime.devices import register_device, unregister_device
from rillet._src.runtime.function import forget_quick_calls

_FREEING_SECONDS = 0.5
_MOST_REQUESTS = 256  # That a worker runs at once. Messages for a collective must never queue behind its members.

_current: Cluster | None = None


def _nodes(workers: int | Sequence[str]) -> list[str | None]:
    """The node that each task asks for, if any."""
    if type(workers) is int and workers > 0:
        return [None] * workers
    if isinstance(workers, list | tuple) and workers and all(isinstance(node, str) for node in workers):
        return list(workers)
    raise ValueError(f"`workers` must be a positive number or a list of nodes' IP addresses, but is {workers!r}.")


class Cluster:
    """The workers that `connect_to_cluster` has started. `devices` has one for each task."""

    def __init__(
        self, address: str | None, job: str, threads: int | None, timeout: float, silence: float, owns_ray: bool
    ) -> None:
        self.address, self.job = address, job
        self.devices: list[RemoteDevice] = []
        self._threads, self._timeout, self._silence, self._owns_ray = threads, timeout, silence, owns_ray
        self._nodes: list[str | None] = []
        self._closed = threading.Event()
        threading.Thread(target=self._keep_freeing, name="rillet-cluster", daemon=True).start()

    def _keep_freeing(self) -> None:
        while not self._closed.wait(_FREEING_SECONDS):
            for device in self.devices:
                device.free_dropped()

    def update(self, workers: int | Sequence[str] | None = None, replace: Collection[int] = ()) -> None:
        """Changes the number of workers or their nodes, and replaces those that are lost and the tasks in `replace`.

        The others keep what they hold. If a new one cannot start, this raises `UnavailableError` and nothing changes.
        """
        if self._closed.is_set():
            raise FailedPreconditionError.of("The cluster is closed. Use `connect_to_cluster`.")
        nodes = self._nodes if workers is None else _nodes(workers)
        if not set(replace) <= set(range(len(nodes))):
            raise ValueError(f"`replace` must hold task numbers below {len(nodes)}, but is {replace!r}.")
        kept = {
            task: device
            for task, (device, old, new) in enumerate(zip(self.devices, self._nodes, nodes))
            if new in (old, None) and task not in replace and _is_alive(device)
        }
        devices: list[RemoteDevice] = []
        try:
            devices.extend(kept.get(task) or self._start(task, node) for task, node in enumerate(nodes))
            self._introduce(devices)
        except BaseException:
            for device in set(devices) - set(kept.values()):
                device.close("did not start")
            raise
        self._nodes = nodes
        self._adopt(devices, "has been replaced or removed")

    def _start(self, task: int, node: str | None) -> RemoteDevice:
        import ray

        name = f"/job:{self.job}/replica:0/task:{task}"
        known = [each["NodeManagerAddress"] for each in ray.nodes() if each["Alive"]]
        if node is not None and node not in known:
            raise UnavailableError.of(f"{name} cannot start: Ray has no node at {node!r}, only at {', '.join(known)}.")
        actor: Any = ray.remote(
            num_cpus=(self._threads or 0) if self.address else 0,
            resources={f"node:{node}": 0.001} if node else {},
            scheduling_strategy="SPREAD",
            max_concurrency=_MOST_REQUESTS,
            enable_task_events=False,
            # Requests go round Ray's threads. With a heap for each, every step's buffers would be fresh pages.
            runtime_env={"env_vars": {"MALLOC_ARENA_MAX": "1"}},
        )(Worker)
        return RemoteDevice(Peer(name, actor.remote(name)))

    def _introduce(self, devices: list[RemoteDevice]) -> None:
        import ray

        asked = [Reply(device.peer, device.peer.actor.introduce.remote()) for device in devices]
        _, late = ray.wait([reply.reference for reply in asked], num_returns=len(asked), timeout=self._timeout)
        if late:
            names = ", ".join(reply.peer.name for reply in asked if reply.reference in late)
            raise UnavailableError.of(f"{names} did not start in {self._timeout} s. Has the cluster enough free CPUs?")
        statuses, beacons = zip(*answers(asked))
        for device, beacon in zip(devices, beacons):
            device.peer = device.peer._replace(beacon=device.peer.beacon or beacon, silence=self._silence)
        peers, sharing = [device.peer for device in devices], collections.Counter(x["node"] for x in statuses)
        threads = [self._threads or max(1, status["cores"] // sharing[status["node"]]) for status in statuses]
        answers([Reply(peer, peer.actor.configure.remote(count, peers)) for peer, count in zip(peers, threads)])

    def _adopt(self, devices: list[RemoteDevice], fate: str) -> None:
        old, self.devices = self.devices, devices
        for device in old:
            unregister_device(device)
            if device not in devices:
                device.close(fate)
        for device in devices:
            register_device(device)
        settings.has_workers = bool(devices)
        forget_quick_calls()

    def close(self) -> None:
        """Ends the workers, and Ray or the connection to it if `connect_to_cluster` made that."""
        global _current
        if self._closed.is_set():
            return
        self._closed.set()
        atexit.unregister(self.close)
        _current = None
        self._adopt([], "has been closed with its cluster")
        if self._owns_ray:
            extras.require("ray").shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster /job:{self.job} with {len(self.devices)} workers>"


def _is_alive(device: RemoteDevice) -> bool:
    try:
        device.status()
    except UnavailableError:
        return False
    return True


def connect_to_cluster(
    address: str | None = None,
    workers: int | Sequence[str] = 1,
    *,
    job: str = "worker",
    threads: int | None = None,
    timeout: float = 120.0,
    silence: float = 8.0,
) -> Cluster:
    """Starts workers, whose devices are `/job:worker/task:N/device:CPU:0`. They replace those of an earlier call.

    Args:
        address: Of a Ray cluster. Without one, this uses the Ray that the program has, or starts one on loopback.
        workers: How many, or the IP address of a Ray node for each.
        job: The job in their names.
        threads: For each worker, which reserves that many of a cluster's CPUs. By default they share each node's.
        timeout: The seconds that workers may take to start.
        silence: The seconds after which a worker that is frozen or cut off counts as lost. A busy one is not silent.
    """
    global _current
    _nodes(workers)
    if job == "localhost" or device_parts(f"/job:{job}") != {"job": job}:
        raise ValueError(f"`job` must be one word other than 'localhost', but is {job!r}.")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise ValueError(f"`threads` must be a positive number or `None`, but is {threads!r}.")
    if not (isinstance(silence, int | float) and silence > 0):
        raise ValueError(f"`silence` must be a positive number of seconds, but is {silence!r}.")
    ray, owns_ray = extras.require("ray"), False
    if _current is not None:
        if _current.address == address:  # Ray stays.
            owns_ray, _current._owns_ray = _current._owns_ray, False
        _current.close()
    if not ray.is_initialized():
        starting.start_local_ray() if address is None else starting.join_ray(address)
        owns_ray = True
    elif address not in (None, "auto", joined := ray.get_runtime_context().gcs_address) and not owns_ray:
        raise FailedPreconditionError.of(f"This program has joined Ray at {joined}, so it cannot join {address!r}.")
    _current = cluster = Cluster(address, job, threads, timeout, silence, owns_ray)
    atexit.register(cluster.close)
    try:
        cluster.update(workers)
    except BaseException:
        cluster.close()
        raise
    return cluster


def current_cluster() -> Cluster | None:
    """The cluster that is open, if any."""
    return _current
