import random

import pytest

from glat_fast.inference.windows import CHARACTERS_FOR_EACH_LINE, batches


@pytest.mark.parametrize("most", [1, 3, 50])
def test_a_list_has_the_windows_of_a_stream(most):
    rng = random.Random(most)
    lines = ["a" * CHARACTERS_FOR_EACH_LINE * rng.choice([0, 0, 1, 3]) for _ in range(200)]
    listed = [*batches(lines, most, 7)]
    assert listed == [*batches(iter(lines), most, 7)]
    assert [line for batch in listed[:-1] for line in batch.items] == lines
