#![no_main]

use sovr_scrub::Scrubber;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The first line is the secret, which is planted in the middle of the rest.
    let Some((secret, rest)) = text.split_once('\n') else { return };
    let (before, after) = rest.split_at(rest.floor_char_boundary(rest.len() / 2));
    let (scrubber, said) = (Scrubber::new([secret]), format!("{before}{secret}{after}"));
    let limit = said.len() / 2;
    assert!(scrubber.scrub_up_to(said.as_bytes(), limit).0.len() <= limit);
    if !secret.trim().is_empty() {
        assert!(scrubber.scrub(&said).split("[REDACTED]").all(|part| !part.contains(secret)));
    }
});
