//! Header fields, kept as the lines that will be sent. The gate asks for very few of them, and a
//! map of all would cost a fifth of its own time on a request.

use http::HeaderValue;

/// Names are in lower case, here and in every call.
#[derive(Clone, Default)]
pub(crate) struct Fields {
    lines: Vec<u8>,
    /// A bit for each length that a name has, which answers for most names that are absent.
    name_lengths: u64,
}

fn length_bit(name: &str) -> u64 {
    1 << (name.len() % 64)
}

fn value_in<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    line.strip_prefix(name.as_bytes())?.strip_prefix(b": ")?.strip_suffix(b"\r\n")
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

impl Fields {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { lines: Vec::with_capacity(bytes), name_lengths: 0 }
    }

    /// Both must be valid, as httparse's are. This `name` may be in any case.
    pub(super) fn push(&mut self, name: &str, value: &[u8]) {
        self.name_lengths |= length_bit(name);
        self.lines.extend(name.bytes().map(|byte| byte.to_ascii_lowercase()));
        self.lines.extend_from_slice(b": ");
        self.lines.extend_from_slice(value);
        self.lines.extend_from_slice(b"\r\n");
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.lines
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let searched = if self.name_lengths & length_bit(name) == 0 { &[] } else { self.bytes() };
        lines(searched).filter_map(move |line| value_in(line, name))
    }

    /// The first of that name.
    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.values(name).next()
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The items of a field that is a list.
    pub(crate) fn items(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.values(name).flat_map(items)
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if self.get(name).is_some() {
            let others = lines(&self.lines).filter(|line| value_in(line, name).is_none());
            self.lines = others.collect::<Vec<_>>().concat();
        }
    }

    /// In place of any of that name.
    pub(crate) fn set(&mut self, name: &'static str, value: &HeaderValue) {
        self.remove(name);
        self.push(name, value.as_bytes());
    }

    pub(crate) fn set_text(&mut self, name: &'static str, value: &'static str) {
        self.set(name, &HeaderValue::from_static(value));
    }
}

pub(super) fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name_and_replaced_wherever_it_stands() {
        let mut fields = Fields::default();
        for (name, value) in [("X-A", "1, 2"), ("x-ab", "x-a: 9"), ("x-b", ""), ("x-a", "3")] {
            fields.push(name, value.as_bytes());
        }
        assert!(fields.items("x-a").eq([b"1", b"2", b"3"]));
        assert_eq!((fields.text("x-b"), fields.text("x-c")), (Some(""), None));
        fields.set_text("x-a", "4");
        assert_eq!(fields.bytes(), b"x-ab: x-a: 9\r\nx-b: \r\nx-a: 4\r\n");
    }
}
