"""The software Vulkan drivers that tests run on, each with its own loader and validation layer."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Every build shares it, because compiling pipelines is most of what a small case costs.
CACHE = ROOT / "build" / "shader-cache"

COMPLAINT = re.compile(r"Validation (Error|Warning)|VUID-|SYNC-HAZARD")


@dataclass(frozen=True)
class Driver:
    name: str
    prefix: Path

    @property
    def manifest(self) -> Path:
        return self.prefix / "share" / "vulkan" / "icd.d" / f"lvp_icd.{platform.machine()}.json"

    @property
    def layers(self) -> Path:
        return self.prefix / "share" / "vulkan" / "explicit_layer.d"

    def __str__(self) -> str:
        return self.name

    def environment(self, validate: bool = True, vector_width: int | None = None) -> dict[str, str]:
        """A whole environment, in which this is the only driver and TARE_DEVICE is not set.

        `vector_width` is in bits: 128, 256 and 512 give subgroups of 4, 8 and 16."""
        ours = ("VK_", "LP_", "MESA_", "TARE_DEVICE")
        variables = {name: text for name, text in os.environ.items() if not name.startswith(ours)}
        (CACHE / self.name).mkdir(parents=True, exist_ok=True)
        variables |= {
            "VK_ICD_FILENAMES": str(self.manifest),
            "VK_LOADER_LAYERS_DISABLE": "~implicit~",
            "MESA_SHADER_CACHE_DIR": str(CACHE / self.name),
            "XDG_CACHE_HOME": str(CACHE / self.name),  # the layer notes the shaders that passed
            "LSAN_OPTIONS": "detect_leaks=0",  # Debian's layer leaks, and so does conda's LLVM
        }
        if self.name == "conda":
            variables["LD_LIBRARY_PATH"] = str(self.prefix / "lib")
        if vector_width:
            variables["LP_NATIVE_VECTOR_WIDTH"] = str(vector_width)
        return variables | (self.validation() if validate else {})

    def validation(self) -> dict[str, str]:
        """The layer's settings changed their names between the two versions."""
        layer = {
            "VK_LAYER_PATH": str(self.layers),
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        }
        if self.name == "conda":
            return layer | {"VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "1"}
        checks = [
            "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
            "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT",
        ]
        return layer | {"VK_LAYER_ENABLES": ":".join(checks)}

    def is_installed(self) -> bool:
        layer = self.layers / "VkLayer_khronos_validation.json"
        return self.manifest.is_file() and layer.is_file()


def drivers() -> list[Driver]:
    """Those that `scripts/setup test` has installed."""
    known = [Driver("debian", Path("/usr")), Driver("conda", (ROOT / ".vulkan").resolve())]
    return [driver for driver in known if driver.is_installed()]


def assert_silent(output: str | bytes | subprocess.CompletedProcess) -> None:
    """Fails if the validation layer complained. It does so on standard output."""
    if isinstance(output, subprocess.CompletedProcess):
        assert_silent(output.stdout)
        assert_silent(output.stderr or "")
        return
    text = output.decode(errors="replace") if isinstance(output, bytes) else output
    found = COMPLAINT.search(text)
    assert not found, f"the validation layer complained:\n{text[found.start() :][:4000]}"
