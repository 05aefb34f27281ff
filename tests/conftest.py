import pytest
from scipy import sparse

pytest.register_assert_rewrite("support")


@pytest.fixture(params=["batch", "minibatch", "sgd"])
def method(request):
    return request.param


@pytest.fixture(params=["dense", "csr"])
def layout(request):
    """A function that stores an array as it is, or as CSR."""
    return sparse.csr_array if request.param == "csr" else lambda X: X
