//! Estimates from its text how much memory JSON would take once it is parsed.

pub(crate) const MAX_DEPTH: usize = 64;
/// As a tree, a value takes up to a few hundred bytes, however short its text.
pub(crate) const MAX_VALUES: usize = 500_000;

#[derive(Default)]
pub(crate) struct JsonSize {
    pub depth: usize,
    pub deepest: usize,
    /// Counted by the commas and opening brackets, one of which precedes each nested value.
    pub values: usize,
    /// Objects, lists and strings, with the names of fields.
    pub parts: usize,
    pub in_string: bool,
    escaped: bool,
}

impl JsonSize {
    pub(crate) fn of(json: &[u8]) -> Self {
        let mut size = Self::default();
        json.iter().for_each(|&byte| size.feed(byte));
        size
    }

    pub(crate) fn feed(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => {
                self.in_string = !self.in_string;
                self.parts += usize::from(self.in_string);
            }
            _ if self.in_string => self.escaped = byte == b'\\',
            b',' => self.values += 1,
            b'{' | b'[' => {
                (self.values, self.parts) = (self.values + 1, self.parts + 1);
                self.depth += 1;
                self.deepest = self.deepest.max(self.depth);
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}
