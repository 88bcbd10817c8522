"""What cannot fit is refused before it is allocated."""

import resource

import pytest

from sparsec.diagnostics import Error
from sparsec.memory import require_memory


@pytest.mark.parametrize(
    ("nbytes", "amount"), [(2**50, "1.0 PiB"), (10**400, "over 1000 EiB")], ids=["large", "absurd"]
)
def test_more_than_the_machine_has(nbytes, amount):
    with pytest.raises(Error, match=f"A as csr needs {amount} of memory"):
        require_memory(nbytes, "A as csr")


def test_the_address_space_limit_counts_what_is_in_use(monkeypatch):
    require_memory(2**26, "A")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**26, 2**26))
    with pytest.raises(Error, match="address-space limit"):
        require_memory(2**26, "A")
