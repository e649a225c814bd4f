//! Prices and carbon.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use wattgate_demand::{Follower, Schedule};

use crate::{at, lowered};

const PRICED: &str = "format = 1\nlead = '0s'\nramp_in = '100%/s'\nramp_out = '100%/s'
    [price]\nfile = 'prices.csv'\nmissing = '90%'
    steps = [{ above = '0.30EUR/kWh', budget = '500W' }, { above = '150EUR/MWh', budget = '75%' }]";

fn hours(count: i64) -> SignedDuration {
    SignedDuration::from_hours(count)
}

fn write_prices(folder: &Path, from: Timestamp, prices: &[u32]) {
    let rows = prices.iter().zip(0..).map(|(price, n)| format!("{:.0},{price}\n", from + hours(n)));
    let text = format!("time,price (EUR/MWh)\n{}", rows.collect::<String>());
    fs::write(folder.join("prices.csv"), text).unwrap();
}

#[test]
fn steps_follow_the_price_and_a_stored_schedule_needs_no_file() {
    let (folder, start) = (tempfile::tempdir().unwrap(), at("2027-01-04T00:00Z"));
    write_prices(folder.path(), start, &[150, 151, 200, 301, 20]);
    let schedule = Schedule::parse(PRICED, folder.path(), start).unwrap();
    drop(folder);
    let stored: Schedule =
        serde_json::from_str(&serde_json::to_string(&schedule).unwrap()).unwrap();
    assert_eq!(stored, schedule);
    let expected = ["04 01:00-04 03:00 750", "04 03:00-04 04:00 500", "04 05:00-05 00:00 900"];
    assert_eq!(lowered(&stored, "2027-01-04T00:00Z", 1), expected);

    let step = Follower::start(stored, None).unwrap().step(start + hours(6), 1000.0, None);
    assert_eq!((step.ceiling_w, step.cause), (Some(900.0), "price"));
    assert!(step.problem.unwrap().contains("no price from 2027-01-04T05:00:00Z, so 90% applies"));
}

#[test]
fn carbon_is_compared_in_any_unit_but_prices_in_one_currency_only() {
    let (folder, start) = (tempfile::tempdir().unwrap(), at("2027-01-04T00:00Z"));
    let rows = "time,CO2 (lb/MWh)\n2027-01-04 01:00,800\n2027-01-04 02:00,900\n";
    fs::write(folder.path().join("co2.csv"), rows).unwrap();
    let text = "format = 1\ntimezone = 'Asia/Tokyo'
        [carbon]\ntimezone = '+01:00'\nfile = 'co2.csv'\nsteps = [{ above = '400g/kWh', budget = '60%' }]";
    let schedule = Schedule::parse(text, folder.path(), start).unwrap();
    assert_eq!(lowered(&schedule, "2027-01-04T00:00Z", 1), ["04 01:00-04 02:00 600"]);

    write_prices(folder.path(), start, &[1, 2]);
    let error = Schedule::parse(&PRICED.replace("EUR", "USD"), folder.path(), start).unwrap_err();
    assert!(error.to_string().contains("in EUR, but the steps are in USD"));
}

#[test]
fn a_refreshed_file_is_read_again_and_a_damaged_one_loses_nothing() {
    let (folder, start) = (tempfile::tempdir().unwrap(), Timestamp::now() - hours(1));
    write_prices(folder.path(), start, &[200, 200]);
    let mut follower =
        Follower::start(Schedule::parse(PRICED, folder.path(), start).unwrap(), None).unwrap();
    let mut wait_for = |hour: i64, ceiling_w: f64, problem: &str| {
        let began = Instant::now();
        for second in 0.. {
            let now = start + hours(hour) + SignedDuration::from_secs(second % 1000);
            let step = follower.step(now, 1000.0, None);
            if step.ceiling_w == Some(ceiling_w)
                && step.problem.clone().unwrap_or_default().contains(problem)
            {
                return;
            }
            assert!(began.elapsed().as_secs() < 30, "{step:?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    wait_for(2, 900.0, "has no price");
    write_prices(folder.path(), start + hours(2), &[400, 400, 400]);
    wait_for(2, 500.0, "");
    wait_for(1, 750.0, "");
    fs::write(folder.path().join("prices.csv"), "<html>").unwrap();
    wait_for(3, 500.0, "stay in force");
}
