import pytest

from sluicegate_service.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("250ms", 0.25),
        ("0.7s", 0.7),
        (".5 S", 0.5),
        ("0s", 0),
        ("1h30m", 5400),
        (" 1 hr, 30 mins ", 5400),
        ("2 Minutes", 120),
        ("minute", 60),
        ("24H", 86_400),
        ("1.5d", 129_600),
        ("2 weeks", 1_209_600),
    ],
)
def test_reads_what_people_type(text, seconds):
    assert parse_duration(text) == round(seconds * 1e6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("30", "needs a unit"),
        ("3 fortnights", "'fortnights' is not a unit"),
        ("", "not a duration"),
        ("-5s", "not a duration"),
        ("1h30", "not a duration"),
        ("1,000s", "not a duration"),
    ],
)
def test_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)
