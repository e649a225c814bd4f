//! No spelling that a server would read as the same path gets a request another treatment.
#![no_main]
#![allow(dead_code, reason = "the gate's private module is taken in whole")]

#[path = "../../crates/gate/src/route.rs"]
mod route;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use route::{Route, classify};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (path, query) = text.split_once('?').map_or((text, None), |(a, b)| (a, Some(b)));
    for (method, base) in [(Method::POST, ""), (Method::GET, "/base"), (Method::HEAD, "")] {
        let judge = |path: &str| classify(&method, base, &format!("/{path}"), query);
        let route = judge(path);
        let mut spellings =
            vec![path.to_ascii_uppercase(), path.replace('/', "//./"), format!("a/../{path}/")];
        // Only so many layers of encoding are taken off.
        if !path.contains('%') {
            spellings.push(utf8_percent_encode(path, NON_ALPHANUMERIC).to_string());
        }
        spellings.iter().for_each(|other| assert_eq!(judge(other), route, "{other}"));
        let climbs_back = "/..".repeat(path.len() + 1);
        assert!(matches!(judge(&format!("{path}{climbs_back}/pause")), Route::Development(_)));
    }
});
