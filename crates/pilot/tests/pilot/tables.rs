use wattgate_pilot::cap::{Decision, Metric, Outcome, Rules, judge, read_table};

const WORKED: &str =
    "arm,gpus,power_w,time_h\n700W,100,700,6\n560W,100,560,6.5\nslow,100,560,7.5\n";

fn judged(table: &[u8], noise: Option<f64>) -> Outcome {
    judge(read_table(table).unwrap(), &Rules { noise, ..Rules::default() })
}

#[test]
fn a_hundred_gpus_at_560_w_save_in_six_and_a_half_hours_and_not_in_seven_and_a_half() {
    let outcome = judged(WORKED.as_bytes(), None);
    let [capped, slow] = [&outcome.arms[0], &outcome.arms[1]];
    let kwh = [&outcome.baseline, &capped.summary, &slow.summary]
        .map(|arm| arm.figures[&Metric::EnergyJ].value / 3.6e6);
    assert_eq!(kwh, [420.0, 364.0, 420.0]);
    assert!((capped.energy_change.unwrap() + 0.1333).abs() < 1e-4);
    assert!((capped.time_change.unwrap() - 0.0833).abs() < 1e-4);
    assert_eq!((slow.decision, slow.energy_change), (Decision::Reject, Some(0.0)));
    assert!(slow.reasons[0].starts_with("Time erases the saving"));
    assert!(outcome.finding.contains("-13.3% energy and +8.3% time (estimated)"));
}

#[test]
fn single_runs_are_kept_only_where_their_noise_is_known_to_be_small() {
    let decisions = [None, Some(0.05), Some(0.005)]
        .map(|noise| judged(WORKED.as_bytes(), noise).arms[0].decision);
    assert_eq!(decisions, [Decision::Inconclusive, Decision::Inconclusive, Decision::Keep]);
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let saved = "\u{feff}Cap trial\r\n\r\nArm;GPUs;Power (kW);Time;Notes\r\n560W;100;0,56;6,5 h;\r\n\
                 Baseline;100;700 W;360min;first\r\n;;;;\r\nslow;100;0,56;7.5h;\r\nTotal;300;1,8;20h;\r\n";
    let wide: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.as_bytes(), &wide] {
        let outcome = judged(bytes, None);
        assert_eq!(outcome.finding, judged(WORKED.as_bytes(), None).finding);
        assert!(outcome.warnings[0].contains("`Notes`"));
    }
}

#[test]
fn what_could_be_misread_is_refused_with_its_line() {
    for (table, words) in [
        ("arm,power_w,time\na,700,6", "line 2: `6` needs a unit"),
        ("arm;energy_kwh;time_h\na;1;1\nb;1,200;1", "line 3: `1,200` is ambiguous"),
        ("arm,power_w,time_h\na,700,6,5", "more cells"),
        ("arm,power_w,time_h\na,700,6\nb,-5,6", "zero or more"),
        ("arm,block,power_w,time_h\na,1,700,6\na,1,700,6", "twice in one block"),
        ("arm,time_h\na,6", "needs an `energy`"),
        ("arm,power_w,time_h\na,700,6", "at least one other arm"),
        ("time,power\n1,2", "`arm` column"),
    ] {
        let error = read_table(table.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn millijoules_are_not_megajoules() {
    for table in [
        "arm,Energy (mJ),time_h\na,2000000000,1\nb,1MJ,1",
        "arm,energy_mj,time_h\na,2,1\nb,1000000000 mJ,1",
    ] {
        let outcome = judged(table.as_bytes(), None);
        let joules = [&outcome.baseline, &outcome.arms[0].summary]
            .map(|arm| arm.figures[&Metric::EnergyJ].value.round());
        assert_eq!(joules, [2e6, 1e6], "{table}");
    }
}
