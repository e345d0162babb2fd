import os

import pytest
from hypothesis import HealthCheck, settings
from project import Project

# Property tests are seeded and quick. HYPOTHESIS_PROFILE=long searches further, from new seeds.
settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
