import pytest

pytest.register_assert_rewrite("tests.storage.pairs", "tests.storage.kills")
