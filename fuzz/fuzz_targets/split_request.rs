//! The parts of a split request are JSON with all of its keys, and their replies are joined into
//! JSON with all of their choices. Input: a request and then replies, with a zero byte between.
#![no_main]
#![allow(dead_code, unused_imports, reason = "the gate's private modules are taken in whole")]

#[path = "../../crates/gate/src/priority.rs"]
mod priority;
#[path = "../../crates/gate/src/scan/mod.rs"]
mod scan;
#[path = "../../crates/gate/src/split/mod.rs"]
mod split;

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use split::{Batch, Dialect, Form};

wattgate_fuzz::with_odd_values!();

fn fields(json: &[u8]) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(str::from_utf8(json).unwrap().trim()).unwrap()
}

fn length(list: &str) -> usize {
    serde_json::from_str::<Vec<&RawValue>>(list).unwrap().len()
}

fn check(batch: &Batch, form: Form, request: &[u8], replies: &[&[u8]]) {
    for place in [0, batch.parts() / 2, batch.parts() - 1] {
        let part = batch.part(place);
        let kept = fields(part.as_bytes());
        assert!(fields(request).keys().all(|key| kept.contains_key(key)), "{part}");
        assert!(batch.demand(place).sequences > 0);
    }
    let Some(joined) = batch.join(replies) else { return };
    if matches!(form, Form::Generate | Form::Native) {
        return assert!(length(&joined) >= replies.len());
    }
    // Where a reply repeats the key, which of them counts is open.
    let is_plain = |reply: &&[u8]| {
        !reply.contains(&b'\\') && reply.windows(9).filter(|it| it == b"\"choices\"").count() == 1
    };
    let choices = |reply: &[u8]| length(fields(reply)["choices"].get());
    if replies.iter().all(is_plain) {
        assert_eq!(choices(joined.as_bytes()), replies.iter().map(|it| choices(it)).sum::<usize>());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let messages: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
    for dialect in [Dialect::Vllm, Dialect::Sglang, Dialect::LlamaCpp] {
        let paths = ["/v1/completions", "/v1/chat/completions", "/generate", "/completion"];
        for form in paths.into_iter().filter_map(|path| Form::of(dialect, path)) {
            if let Some(batch) = Batch::parse(dialect, form, messages[0]) {
                check(&batch, form, messages[0], &messages[1..]);
            }
        }
    }
});
