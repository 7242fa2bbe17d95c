import numpy as np
import pytest

from inms.teaching import store
from inms.teaching.calibration import Calibration, Regression
from inms.teaching.signals import Signals
from tests.conftest import copy_as_new_ledger
from tests.llamaindex.conftest import _own_settings  # noqa: F401
from tests.teaching.models import FRAMEWORKS, Scripts, taught_model


@pytest.fixture
def pool(open_pool, empty_ledger, tmp_path):
    """With no LLM to judge, as for a user who sets nothing."""
    copy_as_new_ledger(empty_ledger, tmp_path / "pool")
    return open_pool(llm=None)


@pytest.fixture
def scripts():
    return Scripts()


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def build(framework, scripts, pool):
    return lambda **settings: taught_model(framework, scripts, **{"pool": pool} | settings)


@pytest.fixture
def trust_student(monkeypatch):
    """Skips the hundreds of calls in which a student earns its trust. test_taking_over.py makes them."""

    def trust_student(audit_rate=0.0):
        size = len(Signals._fields)
        sure = Regression(np.zeros(size), np.array([9.0, *[0] * size]), np.zeros((size + 1, size + 1)))
        monkeypatch.setattr(store, "calibrate", lambda *_: Calibration(sure, 0.9, audit_rate))

    return trust_student
