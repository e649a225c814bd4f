//! The gate's JSON scanner sees what serde_json sees, and a request's demand depends neither on how
//! its body is cut nor on how it is laid out.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the gate's private modules are taken in whole")]

#[path = "../../crates/gate/src/scan/json.rs"]
mod json;
#[path = "../../crates/gate/src/priority.rs"]
mod priority;
#[path = "../../crates/gate/src/scan/mod.rs"]
mod scan;

use json::{Reader, Scanner, Value};
use serde_json::Value as Json;
use wattgate_fuzz::cuts::however_cut;

/// Each value's depth and kind.
#[derive(Debug, Default, PartialEq)]
struct Outline(Vec<(usize, &'static str)>);

impl Reader for Outline {
    type Key = bool;
    const ITEM: bool = true;

    fn key(_: &[u8]) -> bool {
        false
    }

    fn value(&mut self, path: &[bool], value: Value<'_>) {
        let kind = match value {
            Value::Object => "object",
            Value::Array => "array",
            Value::End => return,
            Value::Text { bytes: 0, .. } => "empty",
            Value::Text { .. } => "text",
            Value::Bare(_) => "bare",
        };
        self.0.push((path.len(), kind));
    }
}

impl Outline {
    fn add(&mut self, json: &Json, depth: usize) {
        let (kind, children) = match json {
            Json::Object(map) => ("object", map.values().collect()),
            Json::Array(items) => ("array", items.iter().collect()),
            Json::String(text) => (if text.is_empty() { "empty" } else { "text" }, Vec::new()),
            _ => ("bare", Vec::new()),
        };
        self.0.push((depth, kind));
        children.into_iter().for_each(|child| self.add(child, depth + 1));
    }
}

fn outline(bytes: &[u8]) -> Option<Outline> {
    however_cut(bytes, |pieces| {
        let mut scanner = Scanner::new(Outline::default());
        pieces.for_each(|piece| scanner.feed(piece));
        scanner.is_between_documents().then_some(scanner.reader)
    })
}

fn demand(bytes: &[u8]) -> impl PartialEq + std::fmt::Debug + use<> {
    however_cut(bytes, |pieces| {
        let mut scanner = scan::DemandScanner::default();
        pieces.for_each(|piece| scanner.feed(piece));
        assert!(scanner.demand(|| false).sequences > 0);
        (scanner.demand(|| false), scanner.priority())
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (seen, _) = (outline(bytes), demand(bytes));
    let Ok(json @ (Json::Object(_) | Json::Array(_))) = serde_json::from_slice(bytes) else {
        return;
    };
    assert!(seen.is_some(), "valid JSON was not read");
    // Written anew, since serde_json sorts keys and drops repeats.
    let (compact, mut expected) = (json.to_string(), Outline::default());
    expected.add(&json, 0);
    assert_eq!(outline(compact.as_bytes()), Some(expected));
    assert_eq!(demand(compact.as_bytes()), demand(format!("\u{feff}{json:#}").as_bytes()));
});
