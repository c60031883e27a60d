import numpy as np
import pytest

import gpulab


def test_the_error_the_map_and_the_lists():
    result = gpulab.compare([[3.5, 0], [0, 6]], [[3, 0], [0, 4]])
    assert result.relative_error == pytest.approx(np.hypot(0.5, 2) / 5)
    assert result.wrong.tolist() == [[True, False], [False, True]]
    assert result.first == [((0, 0), 3.5, 3), ((1, 1), 6, 4)]
    assert result.worst == result.first[::-1]
    assert "[1, 1] is 6, expected 4" in repr(result)


@pytest.mark.parametrize(
    ("got", "expected", "passed"),
    [
        ([np.nan], [1.0], False),
        ([np.nan], [np.nan], False),
        ([np.inf], [1.0], False),
        ([np.inf, 1], [np.inf, 1], True),
        ([0.0], [0.0], True),
        ([1e-30], [0.0], False),
        ([2e-200], [1e-200], False),
        ([2e200], [1e200], False),
        (np.float32([1.000001, 1e-7]), [1.0, 0.0], True),
        (np.float32([1.001]), [1.0], False),
        ([1.000001], [1.0], False),
        ([2**62 + 1], [2**62], False),
        (np.uint8([1]), np.uint8([2]), False),
        ([True], [True], True),
        ([1 + 1j], [1 - 1j], False),
        (np.zeros((0, 3)), np.zeros((0, 3)), True),
        (2.0, 2.0, True),
        (2.0, 3.0, False),
    ],
)
def test_the_verdict(got, expected, passed):
    result = gpulab.compare(got, expected)
    assert result.passed == passed
    assert ("wrong" in repr(result)) != passed


def test_tolerance_can_be_widened(side):
    assert gpulab.compare(gpulab.to_device([1.01]), [1.0], tolerance=0.01).passed


def test_shapes_are_never_broadcast():
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        gpulab.compare(np.ones((3, 1)), np.ones(3))
