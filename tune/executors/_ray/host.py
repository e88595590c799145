"""The actor. It holds one trial's resources, and runs trial after trial in processes of their own."""

from __future__ import annotations

import os
import pickle
import socket
import sys
import time
from typing import NamedTuple

import ray
from msgspec.structs import replace

import tune
from tune.core.messages import Began, Exited, Message, Reply, Report, Saved
from tune.executors import machine
from tune.executors._ray import files, layout
from tune.executors._ray.files import Cargo, Span
from tune.executors._ray.scratch import Scratch
from tune.executors._ray.trial_folder import Changes, NodeTrialFolder
from tune.executors.templates import KEEP_LIMITS_VARIABLE
from tune.executors.workers import WorkerProcesses
from tune.worker.process import Setup
from tune.worker.shipping import TRAINABLE_FILE
from tune.worker.snapshot import write_snapshot
from tune.worker.sources import Sources

SOURCES_FILE = "sources.pkl"

_LAYOUT_FILE = "layout.pkl"
_SYNC_EVERY_S = 1.0
_BEGAN_WAITS_S = 0.02


class Greeting(NamedTuple):
    node_id: str
    host_name: str
    version: str
    bundle_folder: str
    code_folder: str
    slot_folder: str


class Delivery(NamedTuple):
    """What has happened since the last one."""

    messages: list[Message]
    checkpoints: list[Cargo]
    changes: Changes | None
    output: dict[str, bytes]


class Host:
    """Calls run one at a time, as that is cheaper. None waits over a second, so `kill` gets its turn.

    What passes at each result is pickled here, because Ray sends plain bytes much faster.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._leftovers: list[str] = []
        self._is_open = False

    def greet(self) -> Greeting:
        self._node_id = ray.get_runtime_context().get_node_id()
        self._scratch = Scratch(f"tune_{self._run_id}_{self._node_id[:8]}")
        self._bundle = os.path.join(self._scratch.run_folder, "bundle")
        self._code = os.path.join(self._scratch.run_folder, "code")
        return Greeting(
            self._node_id,
            socket.gethostname(),
            tune.__version__,
            self._bundle,
            self._code,
            self._scratch.slot_folder,
        )

    def read(self, folder: str, spans: list[Span], may_change: bool) -> list[bytes]:
        return files.read(folder, spans, may_change)

    def write(self, folder: str, spans: list[Span], data: list[bytes]) -> None:
        files.write(folder, spans, data)

    def is_installed(self) -> bool:
        return os.path.exists(os.path.join(self._scratch.run_folder, _LAYOUT_FILE))

    def install(self, relocated_trainable: bytes | None) -> None:
        """Once on each node, when the bundle has arrived. The argument is a command that uses the copies."""
        with open(os.path.join(self._bundle, SOURCES_FILE), "rb") as file:
            code: Sources = pickle.load(file)
        root = "" if layout.is_visible(code) else self._code
        if root:
            files.remove(root)
            has_working_dir = ray.get_runtime_context().runtime_env.get("working_dir")
            layout.lay_out(code, root, os.getcwd() if has_working_dir else None)
            if relocated_trainable:
                with open(os.path.join(self._bundle, TRAINABLE_FILE), "wb") as file:
                    file.write(relocated_trainable)
        snapshot = "" if root else write_snapshot(code, self._scratch.run_folder)
        with open(partial := os.path.join(self._scratch.slot_folder, _LAYOUT_FILE), "wb") as file:
            pickle.dump((root, code.launch_folder, code.import_path, snapshot), file)
        os.replace(partial, os.path.join(self._scratch.run_folder, _LAYOUT_FILE))

    def open(self, setup: Setup, libraries: tuple[str, ...], grace_s: float, cluster_has_gpus: bool) -> None:
        with open(os.path.join(self._scratch.run_folder, _LAYOUT_FILE), "rb") as file:
            root, launch_folder, import_path, snapshot = pickle.load(file)
        os.chdir(root + launch_folder)
        sys.path[:0] = [root + entry for entry in import_path]
        self._environment = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        if (devices := sorted(map(str, ray.get_gpu_ids()))) or cluster_has_gpus:
            self._environment |= machine.device_variables(devices)
        if "OMP_NUM_THREADS" in ray.get_runtime_context().runtime_env.get("env_vars", ()):
            self._environment[KEEP_LIMITS_VARIABLE] = "1"
        os.environ.update(self._environment)
        os.makedirs(staging := os.path.join(self._scratch.slot_folder, "staging"))
        setup = replace(setup, bundle=self._bundle, staging=staging, node_id=self._node_id, snapshot=snapshot)
        self._output_files = setup.output_files or ()
        self._processes = WorkerProcesses(setup, libraries, grace_s)
        self._is_open = True

    def begin(self, order: bytes) -> bytes:
        task, packed_config, attempt_folder, cargoes = pickle.loads(order)
        for cargo in cargoes:
            files.write(*cargo)
        self._attempt_folder = attempt_folder
        self._outcome: Exited | None = None
        self._folder = NodeTrialFolder(task.trial_dir, self._output_files)
        self._next_sync = self._next_scan = time.monotonic() + _SYNC_EVERY_S
        self._trial_id = task.trial_id
        self._processes.start(task, packed_config, self._environment)
        return self.wait()

    def reply(self, stop: bool = False, save: bool = False) -> bytes:
        """Passes the reply on, and waits for what comes next."""
        self._processes.reply(self._trial_id, Reply(stop, save))
        return self.wait()

    def wait(self) -> bytes:
        """The next `Delivery`, pickled. It comes within a second, with or without messages."""
        return self._deliver(self._next_sync)

    def look(self) -> bytes:
        """As `wait`, but at once, so that a reply which is still to come is not held up."""
        return self._deliver(time.monotonic())

    def kill(self, trial_id: str, grace: float) -> None:
        self._processes.kill(trial_id, grace)

    def close(self) -> None:
        """Returns when every process has gone, so that Ray can hand the resources on."""
        if self._is_open:
            self._is_open = False
            self._processes.close()

    def _clear_leftovers(self) -> None:
        while self._leftovers:
            files.remove(self._leftovers.pop())

    def _deliver(self, deadline: float) -> bytes:
        self._clear_leftovers()
        messages = [] if self._outcome else self._await_messages(deadline)
        if messages and isinstance(last := messages[-1], Exited):
            self._outcome = _for_the_driver(last, self._code)
            messages.pop()
        staged = [each.staged for each in messages if isinstance(each, Report | Saved) and each.staged]
        checkpoints = [files.cargo(folder, files.whole(folder)) for folder in staged]
        self._leftovers += staged
        now, output, changes = time.monotonic(), {}, None
        if checkpoints or self._outcome or now >= self._next_sync:
            output = self._folder.new_output()
            self._next_sync = now + _SYNC_EVERY_S * (not self._folder.has_more_output)
        if self._outcome and not self._folder.has_more_output:
            messages.append(self._outcome)
            changes = self._folder.changes(is_final=True)
            self._leftovers.append(self._attempt_folder)
        elif checkpoints or now >= self._next_scan:
            changes = self._folder.changes(is_final=False)
            self._next_scan = now + max(_SYNC_EVERY_S, 20 * (time.monotonic() - now))
        return pickle.dumps(Delivery(messages, checkpoints, changes, output), protocol=5)

    def _await_messages(self, deadline: float) -> list[Message]:
        """`Began` lingers a moment, which saves a short trial a call."""
        messages: list[Message] = []
        while not messages or isinstance(messages[-1], Began):
            if messages:
                deadline = min(deadline, time.monotonic() + _BEGAN_WAITS_S)
            self._processes.poll(
                max(0.0, deadline - time.monotonic()), lambda *heard: messages.append(heard[2])
            )
            if time.monotonic() >= deadline:
                break
        return messages


def _for_the_driver(outcome: Exited, code_root: str) -> Exited:
    """An error names the user's own files, not their copies, and this node if it is the cause."""
    if outcome.error is None:
        return outcome
    error, node = outcome.error.replace(code_root + os.sep, os.sep), socket.gethostname()
    if outcome.disk_full:
        error += f"\nThe temporary folder of {node} is full. "
        error += "Free some room there, or set TMPDIR before `ray start`."
    elif error.rpartition("\n")[2].startswith("ModuleNotFoundError"):
        error += f" (on the Ray node {node}; every node needs the libraries that trials import)"
    # A node's full disk is a trial's failure. Only the driver's stops the run.
    return replace(outcome, error=error, disk_full=False)
