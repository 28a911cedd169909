import pytest
from hypothesis import settings

from tests.running import Dlbench

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def dlbench(tmp_path):
    """The command line, run as a real process in an empty folder."""
    runner = Dlbench(tmp_path)
    yield runner
    runner.end_started()
