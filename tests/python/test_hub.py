"""Models by name, from a mock hub. `tare pull` is the judge of which files a name means."""

import json
import os
import subprocess
import sys

from apps.hub.conftest import hub, user  # noqa: F401
from apps.hub.mock_hub import REPO
from tare import FileError
from tare.hub import _choose, locate

SPLIT = [f"Q8_0/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
FOLDER = ["config.json", "tokenizer.json", "README.md"]
QUANTS = ["m-BF16.gguf", "m-F16.gguf", "m-Q4_K_XL.gguf", "m-UD-Q4_K_XL.gguf", "m.q8_0.gguf"]
CASES = [
    *((QUANTS, quant) for quant in (None, "F16", "bf16", "Q4_K_XL", "UD-Q4_K_XL", "Q4_K")),
    (["imatrix.gguf", "a-long-name.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf"], None),
    ([*SPLIT, "mmproj-F16.gguf", "Q8_0/mmproj-F32.gguf"], None),
    (SPLIT[:1], None),
    ([*FOLDER, "consolidated.safetensors", "model.safetensors"], None),
    ([*FOLDER, "model.safetensors.index.json", "a.safetensors", "b.safetensors"], None),
    (FOLDER, None),
]


def test_a_name_means_the_files_that_pull_takes(hub, user, tmp_path):  # noqa: F811
    for number, (files, quant) in enumerate(CASES):
        hub.hold(*files)
        hub.requests.clear()
        user.run("pull", f"{REPO}:{quant}" if quant else REPO, HF_HOME=str(tmp_path / str(number)))
        try:
            model, projector = _choose(sorted(files), quant, None)
        except FileError:
            model = projector = []
        assert sorted(model + projector) == sorted(hub.fetched()), (files, quant)


def test_a_model_loads_by_name_and_again_offline(hub, user, models, build_dir):  # noqa: F811
    names = {"m-Q8_0.gguf": "tiny-qwen3vl.gguf", "mmproj-F16.gguf": "tiny-qwen3vl-mmproj.gguf"}
    hub.files = {name: (models / file).read_bytes() for name, file in names.items()}
    code = f"""if True:
        import json, tare, huggingface_hub
        seen = [tare.Model("{REPO}").info.sees_images]
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        seen.append(tare.Model("{REPO}:q8_0").info.sees_images)
        try:
            tare.Model("owner/other")
        except tare.FileError as error:
            print(json.dumps([*seen, str(error)]))"""
    variables = {"PYTHONPATH": os.environ["PYTHONPATH"]}
    variables |= {"TARE_LIBRARY": str(build_dir / "lib" / "libtare.so")}
    variables |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=user.env | variables)
    online, offline, refusal = json.loads(output)
    assert online and offline and refusal.startswith("owner/other: it is not in the cache")
    assert set(hub.fetched()) == set(names)


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    for path in "models/missing", "elsewhere/missing.gguf", "./a/b", "a/b/c":
        assert locate(path, True) == (path, None)
