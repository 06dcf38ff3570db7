"""A Llama that is dropped or closed leaves nothing, by the ledger and by the system."""

import gc
import os
import shutil
import time
from pathlib import Path

import pytest
import tare
from PIL import Image
from tare.llama_cpp import Llama
from tare.llama_cpp.llama_chat_format import Qwen3VLChatHandler


@pytest.fixture
def without_the_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("ending", ["drop", "close", "drop_after_errors", "abandon_a_stream"])
def test_nothing_is_left(seeing, tmp_path, without_the_collector, ending):
    model, projector = (shutil.copy(file, tmp_path) for file in seeing)
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    part = {"type": "image_url", "image_url": str(tmp_path / "red.png")}
    messages = [{"role": "user", "content": [part]}]

    def held():
        mapped = {
            file for file in (model, projector) if file in Path("/proc/self/maps").read_text()
        }
        return tare.memory(), mapped, len(os.listdir("/proc/self/fd"))

    before, threads = held(), set(os.listdir("/proc/self/task"))
    handler = Qwen3VLChatHandler(clip_model_path=projector)  # outlives the model, as in node packs
    llm = Llama(model, chat_handler=handler, n_threads=2)
    llm.create_chat_completion(messages, max_tokens=2)
    assert held()[1] == {model, projector}
    if ending == "drop_after_errors":
        for wrong in ({"top_p": -1}, {"grammar": 1}, {"logits_processor": [lambda *_: 1 / 0]}):
            try:
                llm.create_chat_completion(messages, **wrong)
            except (ValueError, ZeroDivisionError):
                continue
            pytest.fail(f"{wrong} was accepted")
    stream = llm.create_chat_completion(messages, stream=True, logit_bias={40: 100})
    if ending != "drop":
        next(stream)
    if ending == "close":
        llm.close()
        assert held() == before
        with pytest.raises(tare.ClosedError):
            list(stream)
        with pytest.raises(tare.ClosedError):
            llm("why")
        llm.close()
    del llm, stream
    assert held() == before
    running = [t for t in set(os.listdir("/proc/self/task")) - threads if is_running(t)]
    assert not running


def is_running(thread):
    """A joined thread stays listed for a moment."""
    for _ in range(1000):
        if not os.path.exists(f"/proc/self/task/{thread}"):
            return False
        time.sleep(0.005)
    return True
