import pytest
from apps.media.reading import Reader


@pytest.fixture(scope="session")
def reader(build_dir):
    return Reader(build_dir)
