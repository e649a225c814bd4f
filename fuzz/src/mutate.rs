//! A mutator for TOML and JSON, whose syntax most changes of bytes break. It mostly changes whole
//! values and keys, and so reaches the checks behind the parser.

use std::ops::Range;
use std::sync::LazyLock;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ODD_NUMBERS: &str = "0 1 2 7 -1 0.0 -0.0 0.5 0.999999999 1e-9 1e-320 1000 1e9 1e308 -1e308 \
    nan inf 255 65536 4294967295 9223372036854775807 18446744073709551615";
const ODD_VALUES: &str = r#"null true false 1 -1 0.5 "" "x" "1" "é" [] {} [1] ["x"] [[]] [{}] [1,1]
    [1,1,1] {"x":1} {x=1} 2027-03-28 02:30:00 2027-03-28T02:30:00Z"#;

/// `fuzz/run` names a file of the words in the loader's source, one on each line.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let text = std::env::var("FUZZ_WORDS").ok().and_then(|it| std::fs::read_to_string(it).ok());
    text.unwrap_or("x".into()).lines().map(Into::into).collect()
});

/// A key with its value, an item of a list, or a table's header.
struct Item {
    start: usize,
    value: Range<usize>,
    /// Where the bracket that holds it opens.
    within: Option<usize>,
}

/// Finds what it can in any text.
fn items(text: &[u8]) -> Vec<Item> {
    // For each open bracket: where it is, and where its present item and that item's value begin.
    let mut open = vec![(None, None, None)];
    let (mut found, mut at) = (Vec::new(), 0);
    while at <= text.len() {
        let byte = text.get(at).copied().unwrap_or(b'\n');
        let (within, start, value) = open.last_mut().unwrap();
        match byte {
            b' ' => {}
            b',' | b'\n' | b']' | b'}' | b'\x0c' | 0 => {
                if let (Some(start), Some(from)) = (start.take(), value.take()) {
                    found.push(Item { start, value: from..at, within: *within });
                }
                if within.is_some() && b"]}".contains(&byte) {
                    open.pop();
                }
            }
            b'=' => *value = None,
            b':' if at > 0 && text[at - 1] == b'"' => *value = None,
            _ => {
                start.get_or_insert(at);
                value.get_or_insert(at);
                if b"[{".contains(&byte) {
                    open.push((Some(at), None, None));
                } else if byte == b'"' {
                    at += text[at + 1..].iter().position(|it| *it == b'"').map_or(0, |n| n + 1);
                }
            }
        }
        at += 1;
    }
    found
}

/// A place in `text`, and what to put there.
fn edit(text: &[u8], random: &mut ChaCha8Rng) -> Option<(Range<usize>, Vec<u8>)> {
    let all = items(text);
    let mut below = |count: usize| random.random_range(0..count.max(1));
    let (item, other) = (all.get(below(all.len()))?, &all[below(all.len())]);
    let (value, whole) = (item.value.clone(), item.start..item.value.end);
    let word = WORDS[below(WORDS.len())].as_bytes();
    let [number, odd] = [ODD_NUMBERS, ODD_VALUES].map(|list| {
        let mut list = list.split_whitespace();
        list.nth(below(list.clone().count())).unwrap_or_default().as_bytes()
    });
    let parted_by: &[u8] = if item.within.is_some() { b"," } else { b"\n" };
    let before = |new: &[u8]| (item.start..item.start, [new, parted_by].concat());
    let quoted = [b"\"", word, b"\""].concat();
    Some(match below(16) {
        0..=2 => {
            // The digits may be within a string, before a unit.
            let from = value.start + below(2) * below(value.len());
            let start = (from..value.end).find(|at| text[*at].is_ascii_digit())?;
            let digits = text[start..].iter().take_while(|byte| b"0123456789.e".contains(byte));
            (start..start + digits.count(), number.into())
        }
        3 | 4 => (value, odd.into()),
        5 => (value, quoted),
        6 => (value, text[other.value.clone()].into()),
        7 | 8 => match text.get(whole.end) {
            Some(b',' | b'\n') => (whole.start..whole.end + 1, Vec::new()),
            _ => (text[..whole.start].iter().rposition(|it| *it == b',')?..whole.end, Vec::new()),
        },
        9 => before(&text[whole]),
        10 => before(&text[other.start..other.value.end]),
        11 => {
            let sign: &[u8] = if text[item.start] == b'"' { b":" } else { b"=" };
            before(&[&quoted[..], sign, [odd, &text[other.value.clone()]][below(2)]].concat())
        }
        12 => {
            // serde also reads a struct from the list of its values.
            let inner = all.iter().filter(|it| it.within == Some(value.start));
            let inner: Vec<_> = inner.map(|it| &text[it.value.clone()]).collect();
            let inner = if inner.is_empty() { vec![&text[value.clone()]] } else { inner };
            let kept = inner.len() - below(2) * below(inner.len());
            (value, [b"[", &inner[..kept].join(&b',')[..], b"]"].concat())
        }
        _ => {
            let inside = text[value.clone()].strip_prefix(b"\"")?.strip_suffix(b"\"")?;
            let mut changed = [inside, &[0; 16]].concat();
            let size = libfuzzer_sys::fuzzer_mutate(&mut changed, inside.len(), inside.len() + 16);
            (value.start + 1..value.end - 1, changed[..size].into())
        }
    })
}

/// Changes the first `size` bytes of `data`, and gives their new size.
pub fn mutate_values(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let tries = if random.random_ratio(1, 8) { 0 } else { 4 };
    let fits = |(place, new): &(Range<usize>, Vec<u8>)| size - place.len() + new.len() <= max_size;
    let Some((place, new)) = (0..tries).find_map(|_| edit(&data[..size], &mut random).filter(fits))
    else {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    };
    data.copy_within(place.end..size, place.start + new.len());
    data[place.start..][..new.len()].copy_from_slice(&new);
    size - place.len() + new.len()
}

/// Makes [`mutate_values`] the target's mutator.
#[macro_export]
macro_rules! with_odd_values {
    () => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate_values(data, size, max_size, seed)
        });
    };
}
