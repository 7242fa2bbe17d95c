import pytest

from tests.contract.rows import Script


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def build(row, script):
    drivers = []

    def build(pool, **arguments):
        # These tests are not about what is private, so the answers of the rows' agents are shared.
        arguments = {"public_tools": ["weather", "forecast"]} | arguments
        drivers.append(row.build(script, pool=pool, **arguments))
        return drivers[-1]

    yield build
    for driver in drivers:
        driver.close()
