"""A program on a pseudo-terminal of its own, and a user at the keys."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time
from pathlib import Path

PATIENCE_SECONDS = 60


class Terminal:
    def __init__(self, command, env=os.environ):
        self.keys, device = os.openpty()
        termios.tcsetwinsize(device, (24, 200))
        self.unread = b""
        self.process = subprocess.Popen(
            command,
            stdin=device,
            stdout=device,
            stderr=device,
            env=env | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)

    def press(self, keys):
        os.write(self.keys, keys.encode())

    def read_until(self, pattern):
        """Returns all that was shown up to the end of the match."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (match := re.search(pattern.encode(), self.unread)):
            ready, _, _ = select.select([self.keys], [], [], max(deadline - time.monotonic(), 0))
            assert ready, f"waited for {pattern!r}, and saw {self.unread[-500:]!r}"
            self.unread += os.read(self.keys, 1 << 16)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode(errors="replace").replace("\r\n", "\n")

    def wait_for_prompt(self):
        """Returns what came before it, once the editor waits for keys."""
        shown = self.read_until(r"\x1b\[\?2004h[^>]*?(> |  )")
        while self.is_in_line_mode():
            assert self.process.poll() is None
            time.sleep(0.001)
        self.wait_until_blocked()
        return shown

    def say(self, keys):
        self.press(keys + "\r")
        return self.wait_for_prompt()

    def wait_until_blocked(self):
        while ") S " not in Path(f"/proc/{self.process.pid}/stat").read_text():
            assert self.process.poll() is None
            time.sleep(0.001)

    def is_in_line_mode(self):
        return bool(termios.tcgetattr(self.keys)[3] & termios.ICANON)

    def status(self):
        return self.process.wait(PATIENCE_SECONDS)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keys)
