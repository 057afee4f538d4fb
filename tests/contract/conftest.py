import pytest

from tests.contract.kit import KITS


@pytest.fixture(params=KITS, ids=repr)
def kit(request):
    return request.param


@pytest.fixture(params=["shapes", "real"])
def mode(request):
    return request.param
