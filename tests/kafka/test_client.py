import logging

from detector.kafka.client.connection import NoRepeats


def test_only_a_quick_repeat_by_aiokafka_is_left_out_of_the_log():
    no_repeats = NoRepeats()

    def shown(name, line, second):
        return no_repeats.filter(
            logging.makeLogRecord({"name": name, "lineno": line, "created": 1e9 + second})
        )

    assert [shown("aiokafka", 1, second) for second in (0, 1, 9, 11, 12)] == [True, False, False, True, False]
    assert shown("aiokafka.conn", 2, 12)
    assert shown("detector.kafka", 1, 12) and shown("detector.kafka", 1, 12)
