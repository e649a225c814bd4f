//! Days, times and zones.

use crate::{lowered, parse};

fn in_berlin(period: &str, from: &str, days: i64) -> Vec<String> {
    let text = format!("timezone = 'Europe/Berlin'\n[[period]]\nbudget = '75%'\n{period}");
    lowered(&parse(&text).unwrap(), from, days)
}

#[test]
fn a_period_keeps_its_time_on_the_wall_when_the_clocks_change() {
    let evenings =
        in_berlin("days = 'fri-sun'\nfrom = '17:00'\nto = 20:00:00", "2027-03-25T00:00Z", 6);
    assert_eq!(
        evenings,
        ["26 16:00-26 19:00 750", "27 16:00-27 19:00 750", "28 15:00-28 18:00 750"]
    );
}

#[test]
fn a_skipped_time_means_the_jump_and_a_repeated_time_covers_both() {
    let (spring, autumn) = ("2027-03-28T00:00Z", "2027-10-30T22:00Z");
    assert_eq!(in_berlin("from = '2:30'\nto = '4:00'", spring, 1), ["28 01:00-28 02:00 750"]);
    assert_eq!(in_berlin("from = '2:10'\nto = '2:50'", spring, 1), [""; 0]);
    assert_eq!(in_berlin("from = '2:10'\nto = '2:50'", autumn, 1), ["31 00:10-31 01:50 750"]);
    assert_eq!(in_berlin("days = 'sun'", autumn, 2), ["30 22:00-31 23:00 750"]);
}

#[test]
fn a_period_over_midnight_belongs_to_the_day_on_which_it_begins() {
    let night = "days = ['Friday']\nfrom = '22:00'\nto = '06:00'";
    assert_eq!(in_berlin(night, "2027-01-04T00:00Z", 7), ["08 21:00-09 05:00 750"]);
    assert_eq!(in_berlin(night, "2027-01-09T02:00Z", 1), ["09 02:00-09 05:00 750"]);
}

#[test]
fn dates_choose_a_range_or_a_season_less_its_exceptions() {
    let season = "dates = '12-30..01-02'\nexcept = [2027-12-31]";
    let expected = ["29 23:00-30 23:00 750", "31 23:00-02 23:00 750"];
    assert_eq!(in_berlin(season, "2027-12-27T00:00Z", 14), expected);
    let once = "dates = ['2027-01-05..2027-01-06']";
    assert_eq!(in_berlin(once, "2027-01-01T00:00Z", 380), ["04 23:00-06 23:00 750"]);
}

#[test]
fn the_lowest_limit_holds_down_to_the_floor_and_none_raises_the_budget() {
    let schedule = parse(
        "timezone = '+00:00'\nfloor = '300W'
        [[period]]\nfrom = '08:00'\nto = '12:00'\nbudget = '800W'
        [[period]]\nfrom = '12:00'\nto = '14:00'\nbudget = '2kW'
        [[event]]\nstart = 2027-01-04T09:00:00\nduration = '1h'\nbudget = '10%'",
    );
    let schedule = schedule.unwrap();
    let expected = ["04 08:00-04 09:00 800", "04 09:00-04 10:00 300", "04 10:00-04 12:00 800"];
    assert_eq!(lowered(&schedule, "2027-01-04T00:00Z", 1), expected);
    assert!(schedule.warnings(Some(1000.0))[0].contains("2000W is above the usual budget"));
}
