"""A bare TCP echo between two processes: the least that a push and a pull can cost."""

import os
import socket
from functools import partial

from . import WIRE_CALLS, emit, seconds_for


def there_and_back(link: socket.socket, message: bytearray) -> None:
    link.sendall(message)
    link.recv_into(message, 0, socket.MSG_WAITALL)


for power, calls in WIRE_CALLS.items():
    message = bytearray(4 << power)
    with socket.create_server(("127.0.0.1", 0)) as door:
        near, far = socket.create_connection(door.getsockname()), door.accept()[0]
    for end in (near, far):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if os.fork() == 0:
        near.close()
        while far.recv_into(message, 0, socket.MSG_WAITALL):
            far.sendall(message)
        os._exit(0)
    with near, far:
        emit(f"echo/{power}", seconds_for(partial(there_and_back, near, message), calls))
    os.wait()
