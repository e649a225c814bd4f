//! Reads a trace of LLM requests: when each came, and how long its prompt and its answer were.

use std::path::Path;

use crate::cell::time::TimeReader;
use crate::error::{Result, quoted, refuse};
use crate::formats::delimited::split::{cells, is_blank};
use crate::{ReadError, ReadOptions, cell, input};

const LARGEST_MIB: u64 = 256;
const MOST_TOKENS: f64 = 1e7;
/// The time, the prompt and the answer, each by what its column's name may hold.
const STEMS: [&[&str]; 3] = [
    &["time", "arriv", "date"],
    &["prompt", "context", "input", "prefill", "request tok"],
    &["output", "generated", "completion", "decode", "response tok"],
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Request {
    /// From the first request.
    pub at_s: f64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

/// In order of time.
pub fn read(path: &Path) -> std::result::Result<Vec<Request>, ReadError> {
    let text = input::whole(path, LARGEST_MIB, "cut it down to the time that is to be simulated");
    text.and_then(|text| parse(&text)).map_err(|fault| fault.in_file(&path.display().to_string()))
}

/// The places of the three columns, if `names` has them.
fn columns(names: &[&[u8]]) -> Option<[usize; 3]> {
    let names: Vec<String> = names.iter().map(|name| cell::text(name).to_lowercase()).collect();
    let [time, prompt, output] = STEMS
        .map(|stems| names.iter().position(|name| stems.iter().any(|stem| name.contains(stem))));
    Some([time?, prompt?, output?]).filter(|[a, b, c]| a != b && b != c && a != c)
}

fn parse(text: &[u8]) -> Result<Vec<Request>> {
    let mut lines = text.split(|byte| b"\n\r".contains(byte)).filter(|line| !is_blank(line));
    let header = lines.by_ref().take(20).find_map(|line| {
        b"\t;,".iter().find_map(|&by| Some((line, by, columns(&cells(line, by))?)))
    });
    let Some((header, delimiter, places)) = header else {
        refuse!(
            "is no trace of requests; it needs a table with columns such as timestamp, prompt_tokens and output_tokens"
        );
    };
    let pick = |line| {
        let row = cells(line, delimiter);
        places.map(|place| row.get(place).copied().unwrap_or_default())
    };
    let rows: Vec<[&[u8]; 3]> = lines.filter(|line| *line != header).map(pick).collect();
    if rows.is_empty() {
        refuse!("has a header but no requests");
    }
    let sample: Vec<&[u8]> = rows.iter().take(200).map(|row| row[0]).collect();
    let Some(mut clock) = TimeReader::learn(&sample, None, &ReadOptions::default()) else {
        refuse!(
            "has no times that can be read; write them as seconds, or as 2024-05-10 13:45:00.25"
        );
    };
    let tokens = |cell: &[u8]| {
        let count = cell::text(cell).parse::<f64>().ok();
        // A point before three digits would be a thousands separator.
        let is_whole = |count: &f64| count.fract() == 0.0 && !cell.ends_with(b".000");
        count
            .filter(|count| (0.0..=MOST_TOKENS).contains(count) && is_whole(count))
            .map(|count| count as u32)
    };
    let mut timed = Vec::new();
    for (number, row) in (1..).zip(rows) {
        let (Some(us), Some(prompt), Some(output)) =
            (clock.read(row[0]), tokens(row[1]), tokens(row[2]))
        else {
            refuse!(
                "holds {} in row {number} under the header; each needs a time and two whole numbers of tokens, with no thousands separator",
                quoted(&row.map(cell::text).join(", "))
            );
        };
        timed.push((us, prompt, output));
    }
    timed.sort_by_key(|(us, ..)| *us);
    let first_us = timed.first().map_or(0, |(us, ..)| *us);
    let request = |(us, prompt_tokens, output_tokens): (i64, u32, u32)| Request {
        at_s: us.saturating_sub(first_us) as f64 / 1e6,
        prompt_tokens,
        output_tokens,
    };
    Ok(timed.into_iter().map(request).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_found_by_name_and_rows_put_in_order() {
        let expected = [(0.0, 7, 9), (1.5, 300, 40)].map(|(at_s, prompt_tokens, output_tokens)| {
            Request { at_s, prompt_tokens, output_tokens }
        });
        for text in [
            "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:15:48.0,300,40\r\n2023-11-16 18:15:46.5,7,9",
            "model;output_tokens;prompt_tokens;arrival_s\na;9;7;10.0\n\nb;40;300;11.5\n",
        ] {
            assert_eq!(parse(text.as_bytes()).ok().as_deref(), Some(&expected[..]), "{text}");
        }
        assert!(parse(b"time,prompt,output\n1,2,\n2,3,4").is_err());
        assert!(parse(b"time,power\n1,2").is_err());
    }
}
