import json

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from tallystick.digest import canonical, digest

scalars = st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text()
values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e16, 1e16) | st.floats(-1, 1),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


@given(values)
def test_canonical_form_equals_an_independent_implementation(value):
    assert canonical(value) == rfc8785.dumps(value)


def test_published_vectors(reference_data):
    inputs = sorted((reference_data / "jcs" / "input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert canonical(json.loads(path.read_bytes())) == (reference_data / "jcs" / "output" / path.name).read_bytes()


def test_64_bit_ids_do_not_collide():
    assert len({digest(2**63), digest(2**63 + 1), digest(str(2**63))}) == 3


def test_nan_has_no_digest():
    with pytest.raises(ValueError, match="nan"):
        digest(float("nan"))
