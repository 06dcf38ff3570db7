"""A mock hub, and a user of it."""

import os
from pathlib import Path

import pytest
from apps.hub.mock_hub import REPO, MockHub


class User:
    """Somebody with an empty home folder, whose only hub is the mock."""

    def __init__(self, tare, home, hub):
        self.tare = tare
        self.home = home
        self.cache = home / ".cache" / "huggingface" / "hub"
        self.folder = self.cache / "models--owner--model"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name in ("PATH", "LD_LIBRARY_PATH") or name.endswith("SAN_OPTIONS")
        } | {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def run(self, *arguments, **variables):
        return self.tare(*arguments, env=self.env | variables, timeout=60)

    def pull(self, repo=REPO, *arguments, **variables):
        """Returns the model's path."""
        result = self.run("pull", repo, *arguments, **variables)
        assert result.returncode == 0, result.stderr
        return Path(os.fsdecode(result.stdout).removesuffix("\n"))

    def refusal(self, repo=REPO, *arguments, status=1, **variables):
        result = self.run("pull", repo, *arguments, **variables)
        assert (result.returncode, result.stdout) == (status, b""), result.stderr
        return result.stderr.decode()

    def blobs(self):
        return sorted(path.name for path in self.folder.glob("blobs/*"))


@pytest.fixture
def hub():
    with MockHub() as server:
        yield server


@pytest.fixture
def user(tare, tmp_path, hub):
    home = tmp_path / "a user's höme"
    home.mkdir()
    return User(tare, home, hub)
