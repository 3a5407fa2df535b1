from playhead.common.backoff import compute_backoff


def test_backoff_doubles_up_to_maximum():
    assert [compute_backoff(count, 0.5, 3.0) for count in range(5)] == [0.5, 1.0, 2.0, 3.0, 3.0]


def test_backoff_of_integers_is_integer():
    delay = compute_backoff(3, 100_000, 10_000_000)
    assert (delay, type(delay)) == (800_000, int)


def test_backoff_stays_at_maximum_after_any_number_of_failures():
    assert compute_backoff(10**12, 1, 10**12) == 10**12
    assert compute_backoff(10**12, 0.001, 60.0) == 60.0
