"""Instants and time zones."""

import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.utils.time import LocalTimezone

from celery_mongobeat.schedules import from_ms, iso, parse_instant, parse_zone, to_ms, zone

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("dt", "ms", "text"),
    [
        (datetime(1970, 1, 1, 0, 0, 1, 1999, UTC), 1001, "1970-01-01T00:00:01.001Z"),
        (datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), -1, "1969-12-31T23:59:59.999Z"),
        (datetime(2027, 1, 5, 2, tzinfo=ZoneInfo(NEW_YORK)), 1_799_132_400_000, "2027-01-05T07:00:00.000Z"),
        (datetime.max.replace(tzinfo=UTC), 253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
    ],
)
def test_instants_are_exact_and_round_down(dt, ms, text):
    assert to_ms(dt) == ms
    assert iso(ms) == text
    assert from_ms(ms) == datetime.fromisoformat(text)
    assert from_ms(ms).tzinfo is UTC


def test_a_naive_datetime_is_refused():
    with pytest.raises(ValueError, match="naive"):
        to_ms(datetime.fromisoformat("2027-01-05T07:00"))


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-05",
        "20270105",
        "2027-W01-2",
        "2027-01-05 00:00",
        "2027-01-05 0:00",
        " 2027-01-05\t00:00:00\n",
        "2027-01-05T05:00:00.000Z",
        "2027-01-05t05:00z",
        "2027-01-05 05:00 UTC",
        "2027-01-05T05:00:00,000000999Z",
        "2027-01-05T06+01",
        "2027-01-05 10:30:00 +0530",
        "2027-01-04T21:00-08:00",
        "20270105T050000Z",
    ],
)
def test_spellings_of_one_instant(text):
    assert iso(parse_instant(text, NEW_YORK)) == "2027-01-05T05:00:00.000Z"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2027-11-07 01:30", "comes twice.*01:30:00-04:00 or .*01:30:00-05:00"),
        ("2027-03-14 02:30", "is skipped.*02:30:00-05:00 or .*02:30:00-04:00"),
        ("2027-02-30", "not a real date"),
        ("2027-01-05T25:00", "not a real date"),
        ("01/05/2027", "not an ISO 8601"),
        ("2027-01-05-08:00", "not an ISO 8601"),
        ("2027-01-05T07.5", "not an ISO 8601"),
        ("", "not an ISO 8601"),
        ("9999-12-31T23:00", "out of range"),
    ],
)
def test_a_bad_instant_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_instant(text, NEW_YORK)


def test_a_date_alone_is_the_start_of_a_day_whose_midnight_is_skipped_or_repeated():
    assert iso(parse_instant("2024-03-10", "America/Havana")) == "2024-03-10T05:00:00.000Z"
    assert iso(parse_instant("2024-11-03", "America/Havana")) == "2024-11-03T04:00:00.000Z"


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (" america/NEW_york\n", NEW_YORK),
        ("America / New York", NEW_YORK),
        ("us/eastern", "US/Eastern"),
        ("utc", "UTC"),
        ("Etc/UTC", "UTC"),
        ("etc/gmt+5", "Etc/GMT+5"),
        ("+05:30", "UTC+05:30"),
        (ZoneInfo("Europe/Berlin"), "Europe/Berlin"),
        (UTC, "UTC"),
        (timezone(timedelta(hours=-3, minutes=-30), "NST"), "UTC-03:30"),
    ],
)
def test_zone_names(value, name):
    assert parse_zone(value) == name
    assert parse_zone(name) == name
    assert parse_zone(zone(name)) == name


def test_a_fixed_offset_has_the_sign_of_iso_8601():
    assert zone("UTC-03:30").utcoffset(None) == -timedelta(hours=3, minutes=30)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("Europe/Berln", "did you mean 'Europe/Berlin'"),
        ("new york", "did you mean 'America/New_York'"),
        ("PST", "use an IANA name"),
        ("GMT+5", "use an IANA name"),
        ("", "unknown time zone"),
        ("America", "unknown time zone"),
        ("localtime", "unknown time zone"),
        ("Europe/../UTC", "unknown time zone"),
        ("zone.tab", "unknown time zone"),
        (5, "not int"),
    ],
)
def test_a_bad_zone_is_refused_with_a_fix(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_zone(value)


def test_zone_opens_no_path(tmp_path):
    path = tmp_path / "Berlin"
    path.write_bytes(files("tzdata").joinpath("zoneinfo/Europe/Berlin").read_bytes())
    with pytest.raises(ValueError, match="unknown time zone"):
        zone(str(path))


def assert_same_clocks(one, other):
    now = int(time.time())
    for instant in range(now, now + 365 * 86_400, 3600):
        assert (
            datetime.fromtimestamp(instant, one).utcoffset()
            == datetime.fromtimestamp(instant, other).utcoffset()
        )


def test_a_zone_read_from_a_file_is_named_after_one_with_the_same_clocks():
    with files("tzdata").joinpath("zoneinfo/Australia/Adelaide").open("rb") as file:
        nameless = ZoneInfo.from_file(file, key="local")
    assert_same_clocks(zone(parse_zone(nameless)), nameless)


def test_a_zone_that_carries_its_name_as_pytz_does():
    class Named(tzinfo):
        zone = "Europe/Paris"

    assert parse_zone(Named()) == "Europe/Paris"


@pytest.fixture
def set_machine_zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield set_zone
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("setting", "name"), [(NEW_YORK, NEW_YORK), ("UTC", "UTC"), ("XYZ-5:07", "UTC+05:07")]
)
def test_celerys_local_zone(set_machine_zone, setting, name):
    set_machine_zone(setting)
    assert parse_zone(LocalTimezone()) == name


def test_a_local_zone_like_no_other_is_refused(set_machine_zone):
    set_machine_zone("AAA3BBB,M1.1.0,M7.1.0")
    with pytest.raises(ValueError, match="has no name"):
        parse_zone(LocalTimezone())


def test_the_zone_of_an_app_without_utc_is_the_machines():
    app = Celery(set_as_current=False)
    app.conf.enable_utc = False
    now = datetime.now(UTC)
    assert now.astimezone(zone(parse_zone(app.timezone))).utcoffset() == now.astimezone().utcoffset()
