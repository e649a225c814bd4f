//! Splits a column's name into lower-case words.

use std::borrow::Cow;

use crate::cell::unit::Unit;

/// Words that people run together with others, as in `gpupower`.
const RUN_TOGETHER: [&str; 7] =
    ["milliwatts", "microwatts", "kilowatts", "megawatts", "power", "watts", "timestamp"];

#[derive(Debug, Default)]
pub struct Words {
    pub all: Vec<String>,
    pub power_unit: Option<Unit>,
    pub energy_unit: Option<Unit>,
}

impl Words {
    pub fn of(name: &str) -> Self {
        let mut words = Self::default();
        let name = close_up_unit(name).replace('%', " percent ");
        for piece in name.split(|c: char| !c.is_alphanumeric()).filter(|piece| !piece.is_empty()) {
            for word in split_case(piece) {
                words.push(word);
            }
        }
        words
    }

    fn push(&mut self, word: &str) {
        let lower = word.to_lowercase();
        let (power_unit, energy_unit) = (Unit::of_power(word), Unit::of_energy(word));
        self.power_unit = power_unit.or(self.power_unit);
        self.energy_unit = energy_unit.or(self.energy_unit);
        let inside = RUN_TOGETHER.iter().find_map(|known| Some((lower.split_once(known)?, *known)));
        match inside {
            Some(((before, after), known)) if lower != known && lower.len() < 64 => {
                for part in [before, known, after].into_iter().filter(|part| !part.is_empty()) {
                    self.push(part);
                }
            }
            _ => self.all.push(lower),
        }
    }

    /// Whether any word is in the space-separated `list`.
    pub fn has(&self, list: &str) -> bool {
        self.all.iter().any(|word| among(word, list))
    }

    pub fn joined(&self) -> String {
        self.all.concat()
    }

    pub fn numbers(&self) -> impl Iterator<Item = &str> {
        self.all
            .iter()
            .map(String::as_str)
            .filter(|word| word.starts_with(|c: char| c.is_ascii_digit()))
    }
}

/// Tools that put spaces into camel case write `(kW)` as `(K W)`.
fn close_up_unit(name: &str) -> Cow<'_, str> {
    let closed = || {
        let (before, unit) = name.strip_suffix([')', ']'])?.rsplit_once(['(', '['])?;
        let (prefix, base) = unit.split_once(' ')?;
        let unit = format!("{prefix}{base}");
        Unit::of_power(&unit).or(Unit::of_energy(&unit)).map(|_| format!("{before} {unit}"))
    };
    closed().map_or(name.into(), Cow::Owned)
}

pub fn among(word: &str, list: &str) -> bool {
    place_in(list, word).is_some()
}

pub fn place_in(list: &str, word: &str) -> Option<usize> {
    let (list, word) = (list.as_bytes(), word.as_bytes());
    let is_listed_at = |&at: &usize| {
        (at == 0 || list[at - 1] == b' ')
            && list.get(at + word.len()).is_none_or(|next| *next == b' ')
            && list[at..].starts_with(word)
    };
    let at = memchr::memchr_iter(*word.first()?, list).find(is_listed_at)?;
    let place = list[..at].split(|byte| *byte == b' ').filter(|listed| !listed.is_empty()).count();
    (!word.contains(&b' ')).then_some(place)
}

/// `GPUPowerDraw0mW` gives `GPU`, `Power`, `Draw`, `0` and `mW`.
fn split_case(piece: &str) -> Vec<&str> {
    let letters: Vec<_> = piece.char_indices().collect();
    let (mut words, mut start) = (Vec::new(), 0);
    for (index, &(at, letter)) in letters.iter().enumerate().skip(1) {
        let before = letters[index - 1].1;
        let lower_follows = letters.get(index + 1).is_some_and(|(_, next)| next.is_lowercase());
        let begins = letter.is_ascii_digit() != before.is_ascii_digit()
            || letter.is_uppercase() && (before.is_lowercase() || lower_follows);
        let ends_in_unit =
            || Unit::of_power(&piece[start..]).or(Unit::of_energy(&piece[start..])).is_some();
        if begins && !ends_in_unit() {
            words.push(&piece[start..at]);
            start = at;
        }
    }
    words.push(&piece[start..]);
    words
}
