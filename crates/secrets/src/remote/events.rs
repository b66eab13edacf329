//! The data of server-sent events, from bytes as they arrive.

use std::collections::VecDeque;
use std::mem;

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
    finished: VecDeque<Vec<u8>>,
}

impl Events {
    pub(super) fn feed(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            let after_return = mem::replace(&mut self.after_return, byte == b'\r');
            match byte {
                b'\n' if after_return => {}
                b'\n' | b'\r' => self.end_line(),
                _ => self.line.push(byte),
            }
        }
    }

    /// The oldest whole event that has any data.
    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        self.finished.pop_front()
    }

    /// The size of the event that is still arriving, for the caller to bound.
    pub(super) fn unfinished_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn end_line(&mut self) {
        let line = mem::take(&mut self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if line.is_empty() {
            let data = mem::take(&mut self.data);
            self.finished.extend((!data.trim_ascii().is_empty()).then_some(data));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn messages_survive_any_line_ending_and_any_cut(
            texts in prop::collection::vec("(data:|\n|\r|.){0,9}", 0..5),
            ending in "\n|\r|\r\n",
            chunk_size in 1..30usize,
        ) {
            let sent: Vec<_> = texts.iter().map(|text| json!({ "text": text })).collect();
            let mut stream = String::from(": keep-alive\n\nid: 0\ndata:\n\n");
            for message in &sent {
                stream += &format!("event: message\ndata: {message:#}").replace("\n ", "\ndata: ");
                stream = stream.replace("\n}", "\ndata:}") + "\n\n";
            }
            stream += "data: {\"cut\":";

            let mut events = Events::default();
            stream.replace('\n', &ending).as_bytes().chunks(chunk_size).for_each(|c| events.feed(c));
            let got = std::iter::from_fn(|| events.pop());
            let got: Vec<Value> = got.map(|data| serde_json::from_slice(&data).unwrap()).collect();
            prop_assert_eq!(got, sent);
        }
    }
}
