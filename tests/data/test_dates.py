"""Dates and durations: in files, in `predict` and in exports."""

import datetime

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc
from deap_conls.data.date_cells import DateOptions, holds_times, read_times
from deap_conls.data.encoding import time_input
from deap_conls.data.table_files import read_table

MOMENTS = pd.Series(pd.date_range("2024-04-03 09:30", periods=9, freq="53h"))


def read(*cells, **options):
    column = pd.Series(cells, range(2, len(cells) + 2), name="t", dtype=object)
    assert holds_times(column, DateOptions(**options))
    return list(read_times(column, DateOptions(**options)))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d.%m.%y, %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_usual_formats_are_read(form):
    assert read(*MOMENTS.dt.strftime(form)) == list(MOMENTS)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-04-03", "2024-04-05", "13/04/2024"], "'13/04/2024' in row 4.*--date-format"),
        (["13/04/2024", "2024-04-03", "2024-04-05"], "'13/04/2024' in row 2.*--date-format"),
        (["13/04/2024", "14/04/2024", "04/15/2024"], "'04/15/2024' in row 4"),
        (["2024-04-03", "2024-04-05", "2024"], "'2024' in row 4"),
        (["2024-04-03 12:00Z", "2024-04-03 13:00"], "row 3"),
        (["01/01/2024", "03/04/2024"], "'03/04/2024' in row 3.*two ways"),
        (["24-03-15", "24-03-16"], "two ways"),
        (["13/04/70", "13/04/65"], "'13/04/65' in row 3.*--first-year"),
        (["2024-03-01 12:00 GMT+1", "2024-03-02 12:00 GMT+1"], "row 2.*--date-format"),
        (["22:00", "23:30", "0:30", "2:00"], "'0:30' in row 4.*past midnight"),
        (["2:00", "0:30", "23:30", "22:00"], "past midnight"),
        (["23:30", "1:30", "22:00", "0:30"], "past midnight"),
        (["1:00", "2:00", 3.0], "'3' in row 4"),
    ],
)
def test_a_cell_without_a_single_reading_is_refused_by_its_line(cells, message):
    with pytest.raises(ValueError, match=message):
        read(*cells)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["03/04/2024"], {"format": "%d/%m/%Y"}, ["2024-04-03"]),
        (["03/04/24"], {"order": "month-first"}, ["2024-03-04"]),
        ([20240403.0], {"format": "%Y%m%d"}, ["2024-04-03"]),
        (["2024-04-03"], {"format": "%d/%m/%Y"}, ["2024-04-03"]),
        (
            ["13.04.65", "29.02.00", "13.04.31"],
            {"first_year": 1950},
            ["1965-04-13", "2000-02-29", "2031-04-13"],
        ),
        (
            ["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"],
            {},
            ["2024-03-31 00:00Z", "2024-03-31 01:00Z"],
        ),
    ],
)
def test_flags_settle_a_date(cells, options, expected):
    assert read(*cells, **options) == list(map(pd.Timestamp, expected))


@pytest.mark.parametrize(
    ("cells", "form", "minutes"),
    [
        (["22:00", "23:30", "0:30"], "duration", [1320, 1410, 30]),
        (["0:00", "8:00", "16:00", "0:00", "1 day, 0:00:00"], None, [0, 480, 960, 0, 1440]),
        (["0:00", "1:00", "2:00", "0:00", "1:00"], None, [0, 60, 120, 0, 60]),
        (["1:30", "2:00"], "%M:%S", [1.5, 2]),
    ],
)
def test_durations(cells, form, minutes):
    assert read(*cells, format=form) == [pd.Timedelta(minutes=m) for m in minutes]


def test_date_cells_beside_a_text_are_refused(tmp_path):
    days = [datetime.date(2024, 4, 3), datetime.date(2024, 4, 5), "13/04/2024"]
    pd.DataFrame({"t": days, "y": [1, 2, 3]}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(ValueError, match="'13/04/2024' in row 4"):
        read_times(read_table(tmp_path / "t.xlsx").frame["t"], DateOptions())


@pytest.mark.parametrize("header", ["time", "start time"])
def test_a_single_column_of_times_is_not_split(header, tmp_path):
    (tmp_path / "t.csv").write_text("\n".join([header, *MOMENTS.dt.strftime("%Y-%m-%d %H:%M")]))
    assert list(read_times(read_table(tmp_path / "t.csv").frame[header], DateOptions())) == list(MOMENTS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plain", [[2], np.array([2.5]), ["2"], [pd.Timedelta("1h"), 2]])
def test_a_plain_number_is_no_duration(plain):
    model = dc.Model.parse("3*(wait in hours)")
    namespace = {}
    exec(model.to_numpy(), namespace)
    for predict in (lambda wait: model.predict({"wait": wait}), namespace["model"]):
        assert list(predict([pd.Timedelta("2h")])) == [6]
        with pytest.raises(ValueError, match="plain number"):
            predict(plain)


def test_numbers_turn_back_into_times_of_the_same_zone():
    moments = MOMENTS.dt.tz_localize("Asia/Tokyo")
    rule = time_input("t", moments)
    pd.testing.assert_series_equal(
        pd.Series(rule.zoned_times_of(rule.read(moments))), moments, check_dtype=False
    )
    assert str(rule.zoned_times_of(np.zeros(1)).tz) == "Asia/Tokyo"


@pytest.mark.parametrize("origin", ["1850-01-01", "1900-01-01", "2024-03-01 06:00:00"])
def test_a_spreadsheet_counts_from_any_origin(origin):
    def excel_date(year, month, day):
        """Days as Excel counts them, with its 29 February 1900."""
        date = datetime.date(year + 1900 if year < 1900 else year, month, day)
        return (date - datetime.date(1899, 12, 31 if date < datetime.date(1900, 3, 1) else 30)).days

    model = dc.Model.parse(f'(t in days since "{origin}")')
    code = model.to_spreadsheet()[1:].replace(",0", ",")
    value = eval(code, {"DATE": excel_date, "A2": excel_date(2025, 6, 1)})
    assert value == model.predict({"t": ["2025-06-01"]})[0]
