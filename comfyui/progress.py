"""ComfyUI's progress bar, status line and Cancel button."""

import html
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import tare
from comfy import model_management, utils
from server import PromptServer

STEPS = 200
PREVIEW_SIDE = 512
INTERRUPT_POLL_S = 0.05


class Progress:
    """The bar of the running node, in equal parts."""

    def __init__(self, parts: int = 1) -> None:
        self._parts, self._shown = parts, -1
        self._bar = utils.ProgressBar(STEPS)

    def show(self, done: int, total: int, part: int = 0) -> None:
        """Raises ComfyUI's exception if the user has cancelled."""
        model_management.throw_exception_if_processing_interrupted()
        step = int(STEPS * (part + min(done / max(total, 1), 1)) / self._parts)
        if step != self._shown:
            self._shown = step
            self._bar.update_absolute(step)

    def show_preview(self, preview: tare.Preview) -> None:
        self._bar.update_absolute(self._shown, preview=("JPEG", preview.image, PREVIEW_SIDE))


@contextmanager
def interruptible(cancel: Callable[[], None]) -> Iterator[None]:
    """Calls `cancel` once the user has. Progress alone can be many seconds apart."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(INTERRUPT_POLL_S):
            if model_management.processing_interrupted():
                cancel()

    watcher = threading.Thread(target=watch, name="tare interrupt", daemon=True)
    watcher.start()
    try:
        yield
    except tare.CancelledError:
        model_management.throw_exception_if_processing_interrupted()
        raise
    finally:
        ended.set()
        watcher.join()


def show_status(node_id: str | None, text: str) -> None:
    """Writes at the foot of a node, which the browser reads as HTML."""
    if node_id is not None:
        server = PromptServer.instance
        server.send_progress_text(html.escape(text, quote=False), node_id, server.client_id)
