import pytest

from robust_jax._core.messages import naming_flags


@pytest.fixture(autouse=True)
def _as_in_a_command():
    """Messages name flags. test_recipes.py has their other form."""
    with naming_flags():
        yield
