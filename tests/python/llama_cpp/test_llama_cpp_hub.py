"""from_pretrained, against a hub on loopback."""

import os
import subprocess
import sys

from apps.hub.mock_hub import REPO, MockHub

SCRIPT = """
import sys
from huggingface_hub import constants
from tare.llama_cpp import Llama
from tare.llama_cpp.llama_chat_format import Qwen3VLChatHandler

repo, local = sys.argv[1:]
for pattern in "*.gguf", "*q2_k*":
    try:
        Llama.from_pretrained(repo, pattern)
    except ValueError as error:
        print(str(error).partition(" in ")[0])
for constants.HF_HUB_OFFLINE in False, True:
    handler = Qwen3VLChatHandler.from_pretrained(repo, "*mmproj*", local_dir=local)
    llm = Llama.from_pretrained(repo, "*f32.gguf", ["*.json"], chat_handler=handler, n_ctx=64)
    print(handler.mmproj_path, llm.model_path.rpartition("/")[2], llm.n_ctx())
"""


def test_patterns_choose_the_files_and_the_cache_serves_offline(seeing, tmp_path):
    with MockHub() as hub:
        hub.hold("m-q4_0.gguf", "notes.json")
        hub.files |= {
            "big/m-f32.gguf": seeing[0].read_bytes(),
            "mmproj.gguf": seeing[1].read_bytes(),
        }
        environment = {name: v for name, v in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}
        command = [sys.executable, "-c", SCRIPT, REPO, tmp_path / "local"]
        lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    loaded = f"{tmp_path}/local/mmproj.gguf m-f32.gguf 64"
    assert lines == ["Multiple files found", "No file found", loaded, loaded]
    assert set(hub.fetched()) == {"big/m-f32.gguf", "mmproj.gguf", "notes.json"}
