//! How much a tool's result holds, unless its caller asks for more.

use serde::Serialize;

/// Of the real clients, Codex gives its model the least: 12,000 bytes, with a heading of its own.
pub const RESULT_BYTES: usize = 11_900;

/// The length of a value's JSON text.
pub fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |text| text.len())
}

/// How many of the first items fit in `room` bytes as a JSON list. The first always counts, so
/// that paging always advances.
pub fn fitting<T: Serialize>(items: impl IntoIterator<Item = T>, room: usize) -> usize {
    let mut used = 1;
    let fits = |(place, item): &(usize, T)| {
        used += json_bytes(item) + 1;
        *place == 0 || used <= room
    };
    items.into_iter().enumerate().take_while(fits).count()
}

/// The longest start of `text` that fits in `room` bytes once JSON has escaped it.
pub fn fitting_start(text: &str, room: usize) -> &str {
    let mut used = 0;
    let end = text.char_indices().find(|(_, c)| {
        used += if *c < ' ' || "\"\\".contains(*c) { json_bytes(c) - 2 } else { c.len_utf8() };
        used > room
    });
    &text[..end.map_or(text.len(), |(end, _)| end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_fits_and_one_more_would_not() {
        let items = ["ab", "cd", "ef"];
        assert_eq!(fitting(items, json_bytes(&items)), 3);
        assert_eq!(fitting(items, json_bytes(&items) - 1), 2);
        assert_eq!(fitting(items, 0), 1);

        let text = "é\"\u{1}\nz";
        let starts = [1, 2, 4, 9, 10, 12, 13].map(|room| fitting_start(text, room).len());
        assert_eq!(starts, [0, 2, 3, 3, 4, 5, 6]);
    }
}
