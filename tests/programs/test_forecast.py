"""The forecast example puts rows in the order of time, or says why it cannot."""

from datetime import date, timedelta

import forecast
import pytest

DAYS = [date(2023, 12, 1) + timedelta(i) for i in range(70)]


def months(first_year):
    return [date(first_year + i // 12, i % 12 + 1, 15) for i in range(48)]


def spelled(days, form):
    return [f"{day:{form}}" for day in days]


@pytest.fixture
def read(tmp_path):
    """Gives the series of a file in which the value i belongs to the i-th of `times`."""

    def series(header, times, options="", arrange=reversed, tail=""):
        rows = arrange([f"{time},{i}\n" for i, time in enumerate(times)])
        (tmp_path / "f.csv").write_text("".join([f"{header},sales\n", *rows, tail]))
        args = forecast.make_parser().parse_args(options.split())
        values, name = forecast.read(tmp_path / "f.csv", args)
        assert name == "sales"
        return values.tolist()

    return series


def shuffled(rows):
    return rows[1::2] + rows[::2]


@pytest.mark.parametrize("arrange", [list, reversed])
@pytest.mark.parametrize(
    ("header", "times", "options"),
    [
        ("date", spelled(DAYS, "%Y%m%d"), ""),
        ("Year", range(1950, 2020), ""),
        ("month", spelled(months(2009), "%Y%m"), ""),
        ("timestamp", range(1_701_011_230, 1_701_011_290), ""),
        ("time", range(1_701_011_230_000, 1_701_011_290_000, 1000), ""),
        ("period", [f"{year}-Q{q}" for year in (2019, 2020) for q in "1234"], ""),
        ("period", [f"Q{q} {year}" for year in (2019, 2020) for q in "1234"], ""),
        ("when", spelled(months(2019), "%b %Y"), ""),
        ("when", spelled(months(2019), "%b-%y"), "--time when --format %b-%y"),
        ("date", spelled(months(1970), "%d/%m/%y"), ""),
        ("date", spelled(months(1998), "%d/%m/%y"), ""),
        ("date", spelled(months(1967), "%d/%m/%y"), "--first-year 1950"),
        ("date", spelled(DAYS, "%d%m%Y"), "--format %d%m%Y"),
        ("month,year", spelled(months(2019), "%m,%Y"), ""),
        ("step", range(-3, 20), "--time STEP"),
    ],
)
def test_rows_come_oldest_first_without_their_times(read, header, times, options, arrange):
    assert read(header, times, options, arrange) == [[i] for i in range(len(times))]


@pytest.mark.parametrize("form", ["%Y%m%d", "%d.%m.%Y", "%a %b %d %Y"])
def test_dates_are_sorted(read, form):
    assert read("date", spelled(DAYS, form), "", shuffled) == [[i] for i in range(len(DAYS))]


@pytest.mark.parametrize(
    ("header", "times", "words"),
    [
        ("month", spelled(months(2019), "%b-%y"), "`format`"),
        ("date", spelled(months(1967), "%d/%m/%y"), "century in doubt"),
        ("date", spelled(DAYS, "%d%m%Y"), "neither rise nor fall"),
        ("month", spelled(months(2019), "%m%y"), "neither rise nor fall"),
        ("date", [*DAYS, DAYS[3]], "repeats"),
        ("date", [*DAYS[:9], "Subtotal", *DAYS[9:]], "'Subtotal' is not a date"),
        ("Jahr", range(1950, 2020), "--time.*--in-order"),
        ("born,seen", [f"{a},{b}" for a, b in zip(DAYS, DAYS[::-1])], "different orders"),
    ],
)
def test_an_order_in_doubt_is_named(read, header, times, words):
    with pytest.raises(ValueError, match=words):
        read(header, times)


def test_the_readers_options_are_passed_on(read, tmp_path):
    with pytest.raises(ValueError, match="totals"):
        read("date", DAYS[:3], tail="Total,3\n")
    assert read("date", DAYS[:3], "--footer 1", tail="Total,3\n") == [[0], [1], [2]]
    assert read("heat", [7, 5], "--in-order") == [[1, 5], [0, 7]]
    (path := tmp_path / "g.txt").write_text("é\n02/01/2024:1.250\n01/02/2024:2\n", "cp1252")
    options = "--delimiter : --no-header --decimal , --skip 1 --encoding cp1252 --no-dayfirst"
    values, _ = forecast.read(path, forecast.make_parser().parse_args(options.split()))
    assert values.tolist() == [[2], [1250]]
