import pytest
from support.diffusion_models import FILES


@pytest.fixture(scope="module")
def diffuser():
    import tare

    with tare.Diffuser(**FILES) as loaded:
        yield loaded
