"""An open load counts latency from when each command was due."""

from quorumex.chaos.load.runner import new_histogram, record


def test_later_commands_of_a_batch_have_waited_less():
    histogram = new_histogram()
    record(histogram, 0.002, 10, rate=10_000)
    counts = [
        (i.value_iterated_to, i.count_at_value_iterated_to)
        for i in histogram.get_recorded_iterator()
    ]
    assert counts == [(1100, 1), (1400, 3), (1700, 3), (2000, 3)]


def test_without_a_rate_a_batch_has_one_latency():
    histogram = new_histogram()
    record(histogram, 0.002, 10, rate=0)
    assert (histogram.get_min_value(), histogram.get_total_count()) == (2000, 10)
