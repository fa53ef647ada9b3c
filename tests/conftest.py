import os

import pytest
from hypothesis import HealthCheck, settings
from support.inline import in_process_unless_asked

# No test may reach past loopback, whatever a library would do by default.
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
)
os.environ.pop("RESHARD_CACHE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support.common")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def quick():
    """Spare the Python API's calls the start of their workers, which takes most of their time."""
    with in_process_unless_asked():
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Every test that starts a cluster or an object store's server is slow."""
    for item in items:
        if item.get_closest_marker("cluster") or {"s3_server", "gcs"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and parallel runs must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
