import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def one_thread():
    """For tests of many small trees, whose threads would wait on those of the other worker."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def loopback_only():
    """The start of a command that can reach no other machine."""
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("a network namespace is needed, so that only loopback can be reached")
    return isolated
