"""A real mount whose server takes each request and never answers.

The kernel lets no signal, not even SIGKILL, end a process whose FUSE request the server has taken.
"""

import os
import select
import struct
import subprocess
import threading
from contextlib import contextmanager

from tests.peers.installing import unavailable

_INIT, _FORGET, _INTERRUPT = 26, 2, 36


class HungMount:
    def __init__(self, device):
        self.callers = set()  # the processes that wait for it
        self._device, self._ending = device, threading.Event()

    def _serve(self):
        while not self._ending.is_set():
            if not select.select([self._device], [], [], 0.05)[0]:
                continue
            try:
                request = os.read(self._device, 1 << 20)
            except BlockingIOError:
                continue
            _, operation, number, _, _, _, pid = struct.unpack_from("IIQQIII", request)
            if operation == _INIT:
                version = struct.pack("IIIIHHI", 7, 22, 0, 0, 1, 1, 4096)
                os.write(self._device, struct.pack("IiQ", 16 + len(version), 0, number) + version)
            elif operation not in (_FORGET, _INTERRUPT):
                self.callers.add(pid)


@contextmanager
def hung_mount(node, path):
    """While this lasts, the node's commands all run in the one namespace that has the mount."""
    try:
        device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    except OSError as error:
        unavailable(f"a mount that hangs needs /dev/fuse: {error.strerror}")
    node.path(path).mkdir()
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    script = (
        f"mount -n -i -c -t fuse -o {options} hung {path} && exec {device}<&- && echo mounted && read -r _"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    mount = HungMount(device)
    server = threading.Thread(target=mount._serve)
    with node.start("bash", "-c", script, pass_fds=[device], **pipes) as holder:
        try:
            assert holder.stdout.readline() == "mounted\n"
            server.start()
            node.command = lambda *words: ["nsenter", "-t", str(holder.pid), "-m", "-n", *map(str, words)]
            yield mount
        finally:
            mount._ending.set()
            if server.ident:
                server.join()
                del node.command
            os.close(device)  # this ends the mount, and lets those that wait for it die
