"""A few seconds of the soak: each fault once, under every kind of client."""

import pytest

from soak import libfaketime, soak


@pytest.mark.skipif(not libfaketime(), reason="install libfaketime")
def test_no_fault_damages_a_reply_or_leaks_a_slot(wattgate):
    found = soak(wattgate, requests=2000, rest_s=1, timeout_s=2)
    assert found.misses() == []
    assert len(found.faults) == 4
