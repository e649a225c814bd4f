//! Dates and times written as text, in any common layout.

use jiff::civil::Date;

use crate::DateOrder;

pub const SECOND_US: i64 = 1_000_000;
pub const MINUTE_US: i64 = 60 * SECOND_US;
pub const HOUR_US: i64 = 60 * MINUTE_US;
pub const DAY_US: i64 = 24 * HOUR_US;

/// What a count of microseconds counts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Epoch {
    Utc,
    /// 1970 on the wall of a zone that the log does not name.
    Local,
    /// As `Local`, but the date is like 01/02/03: its three numbers are kept as written (see
    /// [`decide_day`]) until the whole log has been seen.
    UndecidedDate {
        short_year: bool,
    },
    Midnight,
    /// `32:09.7`, as a spreadsheet shows a time with fractions.
    Hour,
    Start,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub us: i64,
    pub epoch: Epoch,
    /// Where the seconds begin in the text, when they follow a colon.
    pub seconds_at: Option<usize>,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const FILLER: [&str; 12] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
    "t",
    "at",
    "st",
    "nd",
    "rd",
];
/// Abbreviations that mean one offset, in hours. CST, IST and BST each mean several.
const ZONES: [(&str, i64); 16] = [
    ("z", 0),
    ("utc", 0),
    ("gmt", 0),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("jst", 9),
    ("kst", 9),
    ("est", -5),
    ("edt", -4),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
    ("sgt", 8),
];

#[derive(Default)]
struct Parts<'a> {
    numbers: Vec<&'a [u8]>,
    month: Option<i64>,
    time_us: Option<i64>,
    seconds_at: Option<usize>,
    offset_us: Option<i64>,
    afternoon: Option<bool>,
    minutes_only: bool,
    in_days: bool,
}

pub fn parse(cell: &[u8], order: Option<DateOrder>) -> Option<Stamp> {
    if cell.len() < 4 || cell.len() > 64 {
        return None;
    }
    if let Some(padded) = with_two_digit_fields(cell) {
        return parse(&padded, order).map(|stamp| Stamp { seconds_at: None, ..stamp });
    }
    let mut parts = Parts::default();
    let mut at = 0;
    while let Some(&byte) = cell.get(at) {
        let rest = &cell[at..];
        at += match byte {
            b'0'..=b'9' => parts.take_digits(rest, at)?,
            b'+' | b'-'
                if parts.has_time()
                    && !digits(&rest[1..]).is_empty()
                    && (parts.time_us.is_some() || byte == b'+') =>
            {
                parts.take_offset(rest)?
            }
            b'a'..=b'z' | b'A'..=b'Z' => parts.take_word(rest)?,
            b' ' | b'-' | b'/' | b'.' | b',' | b'_' | b':' | b'[' | b']' | b'(' | b')' | 0x80.. => {
                1
            }
            _ => return None,
        };
    }
    parts.finish(order)
}

/// Writes `9:5:7.25` as `9:05:07.25`; `None` when nothing is to be done.
fn with_two_digit_fields(cell: &[u8]) -> Option<Vec<u8>> {
    let colons: Vec<_> = memchr::memchr_iter(b':', cell).collect();
    let is_short = |colon: &&usize| digits(&cell[**colon + 1..]).len() == 1;
    let colon = colons.iter().find(is_short).filter(|_| colons.len() == 2)?;
    Some([&cell[..=*colon], b"0", &cell[colon + 1..]].concat())
}

/// Reads `SS` or `SS.ffffff`; returns microseconds and the length read.
#[inline(always)]
pub fn seconds(text: &[u8]) -> Option<(i64, usize)> {
    let [tens @ b'0'..=b'6', ones @ b'0'..=b'9', rest @ ..] = text else { return None };
    let whole_us = i64::from((tens - b'0') * 10 + (ones - b'0')) * SECOND_US;
    match rest {
        [b'.', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9'] => {
            Some((whole_us + value(&[*a, *b, *c]) * 1000, 6))
        }
        [b'.' | b',' | b':', b'0'..=b'9', ..] => {
            let fraction = digits(&rest[1..]);
            Some((whole_us + fraction_us(fraction), 3 + fraction.len()))
        }
        _ => Some((whole_us, 2)),
    }
}

/// The day since 1970 that an [`Epoch::UndecidedDate`] day stands for under `order`.
pub fn decide_day(undecided: i64, order: DateOrder) -> Option<i64> {
    let (first, second, third) = (undecided % 100, undecided / 100 % 100, undecided / 10_000);
    match order {
        DateOrder::DayMonthYear => day_number(third, second, first),
        DateOrder::MonthDayYear => day_number(third, first, second),
        DateOrder::YearMonthDay => day_number(first, second, third),
    }
}

impl<'a> Parts<'a> {
    fn has_time(&self) -> bool {
        self.time_us.is_some()
            || self.numbers.len() >= 6
            || self.numbers.iter().map(|n| n.len()).sum::<usize>() >= 14
    }

    fn take_digits(&mut self, text: &'a [u8], at: usize) -> Option<usize> {
        let first = digits(text);
        let after = &text[first.len()..];
        let [b':', b'0'..=b'5', b'0'..=b'9', tail @ ..] = after else {
            self.numbers.push(first);
            return Some(first.len());
        };
        // The year of `17/Jul/2024:20:49:56` is followed by a colon too.
        if first.len() > 3 {
            self.numbers.push(first);
            return Some(first.len());
        }
        if self.time_us.is_some() {
            return None;
        }
        let minutes_us = value(first) * HOUR_US + value(&after[1..3]) * MINUTE_US;
        let (time_us, len) = match tail {
            [b':', rest @ ..] => {
                let (seconds_us, len) = seconds(rest)?;
                self.seconds_at = Some(at + first.len() + 4);
                (minutes_us + seconds_us, len + 4)
            }
            [b'.', b'0'..=b'9', ..] if at == 0 => {
                let (seconds_us, len) = seconds(&after[1..])?;
                self.minutes_only = true;
                (value(first) * MINUTE_US + seconds_us, len + 1)
            }
            _ => (minutes_us, 3),
        };
        self.time_us = Some(time_us);
        Some(first.len() + len)
    }

    fn take_offset(&mut self, text: &[u8]) -> Option<usize> {
        let first = digits(&text[1..]);
        let (hours, minutes, len) = match (first.len(), &text[1 + first.len()..]) {
            (4, _) => (value(&first[..2]), value(&first[2..]), 4),
            (1 | 2, [b':', rest @ ..]) => {
                (value(first), value(digits(rest).get(..2)?), first.len() + 3)
            }
            (1 | 2, _) => (value(first), 0, first.len()),
            _ => return None,
        };
        let sign = if text[0] == b'-' { -1 } else { 1 };
        self.offset_us = Some(sign * (hours * HOUR_US + minutes * MINUTE_US));
        (hours <= 14).then_some(1 + len)
    }

    fn take_word(&mut self, text: &[u8]) -> Option<usize> {
        let len = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let word = str::from_utf8(&text[..len]).ok()?.to_ascii_lowercase();
        let abbreviates = |full: &&str| *full == word || len >= 3 && full.starts_with(&word);
        if let Some(index) = MONTHS.iter().position(abbreviates) {
            self.month = Some(index as i64 + 1);
        } else if word == "am" || word == "pm" {
            self.afternoon = Some(word == "pm");
        } else if word == "day" || word == "days" {
            self.in_days = true;
        } else if let Some((_, hours)) = ZONES.iter().find(|(name, _)| *name == word) {
            self.offset_us = self.offset_us.or(Some(hours * HOUR_US));
        } else {
            let is_zone = self.time_us.is_some() && (3..=4).contains(&len) && text[len - 1] == b'T';
            if !is_zone && word != "th" && !FILLER.iter().any(abbreviates) {
                return None;
            }
        }
        Some(len)
    }

    /// Splits `20260120`, `124640` and `20260120124640653` into the numbers that they pack.
    fn unpack(&mut self) {
        let Some(&first) = self.numbers.first().filter(|first| first.len() >= 8) else { return };
        let (date, time) = first.split_at(8);
        let mut rest: Vec<_> = self.numbers.drain(1..).collect();
        if !time.is_empty() {
            rest.insert(0, time);
        }
        self.numbers = vec![&date[..4], &date[4..6], &date[6..]];
        match rest.split_first() {
            Some((time, tail)) if time.len() >= 6 => {
                self.numbers.extend([&time[..2], &time[2..4], &time[4..6]]);
                self.numbers.extend(Some(&time[6..]).filter(|fraction| !fraction.is_empty()));
                self.numbers.extend(tail);
            }
            _ => self.numbers.extend(rest),
        }
    }

    fn finish(mut self, order: Option<DateOrder>) -> Option<Stamp> {
        self.unpack();
        if self.time_us.is_none() && (6..=7).contains(&self.numbers.len()) {
            let time = self.numbers.split_off(3);
            let [hours, minutes, whole] = [0, 1, 2].map(|index| value(time[index]));
            if hours > 23 || minutes > 59 || whole > 60 {
                return None;
            }
            let part_us = time.get(3).map_or(0, |fraction| fraction_us(fraction));
            self.time_us =
                Some(hours * HOUR_US + minutes * MINUTE_US + whole * SECOND_US + part_us);
        }
        let mut time_us = self.time_us.unwrap_or(0);
        if let Some(afternoon) = self.afternoon {
            time_us = time_us % (12 * HOUR_US) + if afternoon { 12 * HOUR_US } else { 0 };
        }
        let (day, epoch) = self.day(order)?;
        let (us, epoch) = match (epoch, self.offset_us) {
            (Epoch::Local, Some(offset_us)) => (day * DAY_US + time_us - offset_us, Epoch::Utc),
            _ => (day * DAY_US + time_us, epoch),
        };
        Some(Stamp { us, epoch, seconds_at: self.seconds_at })
    }

    fn day(&self, order: Option<DateOrder>) -> Option<(i64, Epoch)> {
        if self.numbers.iter().any(|number| number.len() > 4) {
            return None;
        }
        let local = |year, month, day| Some((day_number(year, month, day)?, Epoch::Local));
        match (self.month, &self.numbers[..]) {
            (None, []) if self.minutes_only => Some((0, Epoch::Hour)),
            (None, []) => self.time_us.map(|_| (0, Epoch::Midnight)),
            (None, [days]) if self.in_days => Some((value(days), Epoch::Start)),
            // The system log's `Jul 17 20:49:56` names no year; a leap year holds every date.
            (Some(month), [day]) if self.time_us.is_some() => {
                Some((day_number(2000, month, value(day))?, Epoch::Start))
            }
            (Some(month), [year, day]) if year.len() == 4 => local(value(year), month, value(day)),
            (Some(month), [day, year]) => local(value(year), month, value(day)),
            (None, [year, month, day]) if year.len() == 4 => {
                local(value(year), value(month), value(day))
            }
            (None, [first, second, third])
                if first.len() <= 2 && second.len() <= 2 && third.len() % 2 == 0 =>
            {
                let short_year = third.len() == 2;
                let undecided = value(first) + 100 * value(second) + 10_000 * (value(third) % 100);
                match order {
                    Some(order) => Some((decide_day(undecided, order)?, Epoch::Local)),
                    None => {
                        let orders = [
                            DateOrder::DayMonthYear,
                            DateOrder::MonthDayYear,
                            DateOrder::YearMonthDay,
                        ];
                        let possible =
                            orders.iter().any(|&order| decide_day(undecided, order).is_some());
                        (possible && (short_year || (1970..2070).contains(&value(third))))
                            .then_some((undecided, Epoch::UndecidedDate { short_year }))
                    }
                }
            }
            _ => None,
        }
    }
}

fn day_number(year: i64, month: i64, day: i64) -> Option<i64> {
    let year = match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        1969..=2200 => year,
        _ => return None,
    };
    let date = Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
}

#[inline]
fn digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|byte| byte.is_ascii_digit()).count()]
}

#[inline]
fn value(digits: &[u8]) -> i64 {
    digits.iter().take(9).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

#[inline]
fn fraction_us(digits: &[u8]) -> i64 {
    let kept = digits.len().min(6);
    value(&digits[..kept]) * [1_000_000, 100_000, 10_000, 1000, 100, 10, 1][kept]
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTANT_US: i64 = 1_721_249_396 * SECOND_US;

    fn read(cell: &str) -> Option<(i64, Epoch)> {
        parse(cell.as_bytes(), Some(DateOrder::DayMonthYear)).map(|stamp| (stamp.us, stamp.epoch))
    }

    #[test]
    fn reads_one_local_time_in_many_layouts() {
        for cell in [
            "2024/07/17 20:49:56.000",
            "2024-07-17T20:49:56",
            "2024-07-17_20-49-56",
            "20240717 20:49:56",
            "20240717T204956",
            "20240717204956000000",
            "17.07.24 20:49:56,000",
            "17 Jul 2024 8:49:56 PM",
            "July 17th, 2024 at 20:49:56",
            "Wed Jul 17 20:49:56 CST 2024",
            "[17/Jul/2024:20:49:56]",
            "2024年7月17日 20:49:56",
        ] {
            assert_eq!(read(cell), Some((INSTANT_US, Epoch::Local)), "{cell}");
        }
    }

    #[test]
    fn applies_a_stated_offset() {
        for cell in
            ["2024-07-17T20:49:56Z", "2024-07-17 15:19:56-05:30", "2024-07-17 22:49:56 +0200 CEST"]
        {
            assert_eq!(read(cell), Some((INSTANT_US, Epoch::Utc)), "{cell}");
        }
    }

    #[test]
    fn reads_times_without_a_date() {
        assert_eq!(read("00:00:01.25"), Some((1_250_000, Epoch::Midnight)));
        assert_eq!(read("01:02.5"), Some((62_500_000, Epoch::Hour)));
        assert_eq!(read("1 days 00:00:01"), Some((DAY_US + SECOND_US, Epoch::Start)));
    }

    #[test]
    fn rejects_what_only_resembles_a_time() {
        for cell in ["1721249396", "00000000:83:00.0", "590.48.01", "2024-13-01", "Total", "71.25"]
        {
            assert_eq!(read(cell), None, "{cell}");
        }
    }
}
