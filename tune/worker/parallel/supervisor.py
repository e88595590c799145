"""The worker of a trial with ranks. It runs none of the user's code, so it can always end them."""

from __future__ import annotations

import os
import select
import shutil
import signal
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from tune.core.messages import Exited, Finished, Order, Reply
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker.channel import Channel
from tune.worker.exits import explain_exit
from tune.worker.parallel.attempt import PING_EVERY_S, JointAttempt
from tune.worker.parallel.pace import Call
from tune.worker.parallel.rank import PING, Rank, fork_rank
from tune.worker.parallel.variables import rank_variables
from tune.worker.process import Setup, kill_note, redirect_output


class Supervisor:
    """To the driver it is a worker like any other. Making one starts the ranks."""

    def __init__(self, channel: Channel, setup: Setup) -> None:
        self._channel = channel
        order_file = setup.environment[ORDER_VARIABLE]
        self._setup = replace(setup, shared_folder=f"{order_file}.shared")
        self._kill_note = kill_note(order_file)
        self._had_sigterm = False
        self._ranks: list[Rank] = []
        for number in range(setup.workers or 1):
            environment = {**setup.environment, ORDER_VARIABLE: f"{order_file}.{number}"}
            others = [channel, *(rank.channel for rank in self._ranks)]
            self._ranks.append(fork_rank(replace(self._setup, rank=number, environment=environment), others))
        self._signals, writer = os.pipe()
        os.set_blocking(self._signals, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for each in (signal.SIGCHLD, signal.SIGTERM, PING):
            signal.signal(each, lambda *_: None)
        self._waiting = select.poll()
        for source in (channel.fileno(), self._signals, *(rank.channel.fileno() for rank in self._ranks)):
            self._waiting.register(source, select.POLLIN)
        self._attempt: JointAttempt | None = None
        self._after_attempt = ExitStack()

    def serve(self) -> None:
        """Returns when every rank has exited, with its exit handlers run."""
        try:
            while self._take_turn():
                self._waiting.poll(1000 * PING_EVERY_S / 4 if self._attempt else None)
        finally:
            for rank in self._ranks:
                rank.channel.finish_sending()
        for rank in self._ranks:
            if rank.is_alive:
                os.waitpid(rank.pid, 0)

    def _take_turn(self) -> bool:
        """Returns whether to go on."""
        if (messages := self._channel.available()) is None:
            return False
        for message in messages:
            if isinstance(message, Order):
                self._begin(message)
            elif isinstance(message, Reply) and self._attempt:
                self._attempt.hear_reply(message)
        signals = b""
        with suppress(BlockingIOError):
            signals = os.read(self._signals, 4096)
        deaths = self._reap()
        if (attempt := self._attempt) is None:
            return signal.SIGTERM not in signals and not deaths
        if signal.SIGTERM in signals:
            # Slurm's has reached the ranks too, and each knows whether it can finish its step.
            is_slurms = self._setup.outlasts_sigterm and not os.path.exists(self._kill_note)
            if self._had_sigterm or not is_slurms:
                attempt.terminate()
            self._had_sigterm = True
        if PING in signals:
            attempt.hear_ping()
        for rank in self._ranks:
            self._hear(rank, attempt)
        for rank, code in deaths.items():
            error = explain_exit("Its process", code, attempt.task.trial_dir, self._setup.output_files)
            attempt.hear_end(rank, Finished(Exited(error), code == -signal.SIGTERM, False, []))
        if (finished := attempt.advance()) is None:
            return True
        self._attempt = None
        self._after_attempt.close()
        stays = finished.stays and all(rank.is_alive for rank in self._ranks)
        self._channel.send(
            replace(finished, stays=stays, had_sigterm=finished.had_sigterm or self._had_sigterm)
        )
        return stays

    def _begin(self, order: Order) -> None:
        with suppress(OSError):  # The ranks will meet the same error, and say so.
            redirect_output(order.task.trial_dir, self._setup.output_files or ())
        self._after_attempt.callback(shutil.rmtree, self._setup.shared_folder, ignore_errors=True)
        variables = self._after_attempt.enter_context(rank_variables(order.task, len(self._ranks)))
        self._attempt = JointAttempt(order.task, self._ranks, self._channel.send)
        for rank in self._ranks:
            rank.send(replace(order, variables=variables[rank.number]))

    def _hear(self, rank: Rank, attempt: JointAttempt) -> None:
        if (messages := rank.channel.available()) is None:
            with suppress(KeyError):
                self._waiting.unregister(rank.channel.fileno())
        for message in messages or ():
            if isinstance(message, Call):
                attempt.hear(rank, message)
            else:
                attempt.hear_end(rank, message)

    def _reap(self) -> dict[Rank, int]:
        """The exit codes of the ranks that have ended. A dead rank's children come to this process too."""
        codes = {}
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                for rank in self._ranks:
                    if rank.pid == reaped[0] and rank.is_alive:
                        rank.is_alive = False
                        codes[rank] = os.waitstatus_to_exitcode(reaped[1])
        return codes
