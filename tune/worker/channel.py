"""Pickled messages over a socket pair, which only the two processes hold."""

from __future__ import annotations

import errno
import functools
import os
import pickle
import select
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import astuple

from tune.core.messages import Exited, Finished, Order, Reply, Report, Task

_HEADER = struct.Struct("<IB")
"""The length of what follows, and the message's number in `_NUMBERS` or else 0."""
_FROM_FIELDS: list[Callable[..., Any]] = [
    lambda message: message,
    Report,
    Reply,
    lambda task, *rest: Order(Task(*task), *rest),
    lambda exited, *rest: Finished(Exited(*exited), *rest),
]
_NUMBERS: dict[type, int] = {Report: 1, Reply: 2, Order: 3, Finished: 4}
"""Every attempt takes these. Pickle would spend most of its time on looking their classes up."""
_CHUNK = 1 << 16
_WITHOUT_WAITING = int(socket.MSG_DONTWAIT)
_BUFFER_BYTES = 1 << 18
_NEEDS_RECEIPT = sys.platform == "darwin"
"""That kernel takes a socket for garbage, and shuts it, if the only copy is on its way to another process."""


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """For a channel. Both sides send without waiting for the other, which needs more than macOS's 8 kB."""
    ends = socket.socketpair()
    if sys.platform != "linux":
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    return ends


def _frame(message: Any) -> bytes:
    number = _NUMBERS.get(type(message), 0)
    fields = astuple(message) if number else (message,)
    if type(message) in (Order, Finished):
        fields = (astuple(fields[0]), *fields[1:])
    pickled = pickle.dumps(fields, 5)
    return _HEADER.pack(len(pickled), number) + pickled


_frame_of_reply = functools.cache(_frame)


class Channel:
    """One end of such a pair."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._buffer = bytearray()
        self.descriptors: list[int] = []
        """The open files that have come with messages, in order."""

    @classmethod
    def adopt(cls, descriptor: int) -> Channel:
        """The end that this process was given as a descriptor, which its own children do not get."""
        os.set_inheritable(descriptor, False)
        return cls(socket.socket(fileno=descriptor))

    def fileno(self) -> int:
        """For `select` and its kin."""
        return self._socket.fileno()

    def send(self, message: Any, descriptor: int | None = None) -> None:
        """Sends a message whole, with an open file for the other process if one is given."""
        frame = _frame_of_reply(message) if type(message) is Reply else _frame(message)
        try:
            if descriptor is not None:
                frame = frame[socket.send_fds(self._socket, [frame], [descriptor]) :]
            if frame:
                self._socket.sendall(frame)
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.EPROTOTYPE):  # macOS, if the other side goes meanwhile.
                raise BrokenPipeError(errno.EPIPE, error.strerror) from None
            raise

    def branch(self, message: Any, is_alive: Callable[[], bool]) -> Channel:
        """A new channel, whose other end goes with the message. It is at its end if the other side is."""
        ours, theirs = socket_pair()
        with theirs, suppress(ConnectionError):
            self.send(message, theirs.fileno())
            if _NEEDS_RECEIPT:
                receipt = select.poll()
                receipt.register(ours, select.POLLIN)
                while not (has_come := receipt.poll(100)) and is_alive():
                    pass
                if has_come:
                    ours.recv(1)
        return Channel(ours)

    def receive(self) -> Any:
        """Waits for one message. Raises EOFError or ConnectionError when the other side has gone."""
        while not self._buffer or (message := self._take_message()) is None:
            self._keep(self._socket.recv(_CHUNK))
        return message

    def receive_with_descriptors(self) -> list[Any]:
        """Reads once, and gives the messages that are whole by then. Raises as `receive` does."""
        data, descriptors, _, _ = socket.recv_fds(self._socket, _CHUNK, 1)
        self.descriptors += descriptors
        for descriptor in descriptors if _NEEDS_RECEIPT else ():
            os.write(descriptor, b"\0")
        self._keep(data)
        return self._whole_messages()

    def available(self) -> list[Any] | None:
        """The whole messages that have arrived, without waiting; None when the other side has gone."""
        try:
            while self._keep(self._socket.recv(_CHUNK, _WITHOUT_WAITING)) == _CHUNK:
                pass
        except BlockingIOError:
            pass
        except (EOFError, ConnectionError):
            return self._whole_messages() or None
        return self._whole_messages()

    def _keep(self, data: bytes) -> int:
        if not data:
            raise EOFError
        self._buffer += data
        return len(data)

    def _whole_messages(self) -> list[Any]:
        messages = []
        while self._buffer and (message := self._take_message()) is not None:
            messages.append(message)
        return messages

    def _take_message(self) -> Any:
        """None until the next one is whole."""
        buffer = self._buffer
        if len(buffer) < _HEADER.size:
            return None
        length, number = _HEADER.unpack_from(buffer)
        if len(buffer) < (end := _HEADER.size + length):
            return None
        pickled = buffer[_HEADER.size : end]
        del buffer[:end]
        return _FROM_FIELDS[number](*pickle.loads(pickled))

    def finish_sending(self) -> None:
        """The other side sees the end, even if a forked process holds a copy of this socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Closes this process's copy of the socket."""
        self._socket.close()
