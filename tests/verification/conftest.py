import pytest


@pytest.fixture
def judge():
    """With no model to judge, as for a user who sets nothing, every answer starts unchecked."""
    return


@pytest.fixture
def open_pool(open_pool):
    return lambda **options: open_pool(**{"judge": "none"} | options)
