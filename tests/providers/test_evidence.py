from types import SimpleNamespace

import pytest

from bench.providers.evidence import calls_into


def test_a_name_that_this_release_lacks_is_passed_over():
    module = SimpleNamespace(old=lambda: None)
    evidence = calls_into("Acme", lambda: module, "new", "old")
    with evidence.watch() as idle:
        pass
    with evidence.watch() as sightings:
        module.old()
    assert (idle, sightings) == ([], ["Acme's old"])


def test_a_release_that_lacks_every_name_is_not_taken_for_a_fallback():
    evidence = calls_into("Acme", SimpleNamespace, "new", "old")
    with pytest.raises(AttributeError, match="new"), evidence.watch():
        pass
