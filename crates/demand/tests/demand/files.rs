//! What a file may not say.

use wattgate_demand::Schedule;

use crate::parse;

#[test]
fn a_mistake_is_named_with_its_fix() {
    let period = |rest: &str| format!("timezone = 'UTC'\n[[period]]\n{rest}");
    for (text, fix) in [
        ("ramp = '5%/s'".to_owned(), "line 2: unknown field `ramp`"),
        ("ramp_in = '5%'".into(), "10MW/min"),
        ("timezone = 'Berlin'".into(), "Europe/Berlin"),
        ("[[period]]\nbudget = '75%'".into(), "periods need a zone"),
        (period("budget = 900"), "line 4: `900` is neither a power"),
        (period("budget = '120%'"), "up to 100%"),
        (period("budget = '75%'\ndays = 'mon-fry'"), "mon-fri"),
        (period("budget = '75%'\nfrom = '5pm'\nto = '20:00'"), "17:30"),
        (period("budget = '75%'\nfrom = '17:00'"), "a different `to`"),
        (period("budget = '75%'\ndates = '2027-02-01..2027-01-01'"), "in order"),
        (
            "[[event]]\nstart = '2027-01-04 17:00'\nduration = '1h'\nbudget = '1W'".into(),
            "`timezone`",
        ),
        ("[price]\nsteps = [{ above = '1EUR/kWh', budget = '1W' }]".into(), "`file`"),
        ("[price]\nfile = 'a'\nsteps = [{ above = 150, budget = '1W' }]".into(), "150EUR/MWh"),
        ("[openadr]\nurl = 'https://a'\nlevels = { high = '50%' }".into(), "SIMPLE level"),
        ("[openadr]\nurl = 'https://me:hush@a'".into(), "credentials"),
        ("[openadr]\nurl = 'https://a/?key=hush'".into(), "no query"),
        ("[openadr]\nurl = 'https://a'\nclient_secret = 'hush'".into(), "`credentials`"),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains(fix) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn a_file_needs_a_known_format_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        Schedule::load(&file).map_err(|error| error.to_string())
    };
    assert_eq!(load("\u{feff}format = 1\r\nlead = '0s'\r\n").unwrap(), parse("lead = 0").unwrap());
    assert_eq!(parse("lead = '0min'").unwrap(), parse("lead = 0").unwrap());
    assert!(load("format = 2\nnew = 1").unwrap_err().contains("upgrade"));
    assert!(load("").unwrap_err().contains("format = 1"));
}
