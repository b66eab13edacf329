#![no_main]

use std::sync::LazyLock;

use sovr_messaging::Card;

static CARD: LazyLock<Card> = LazyLock::new(|| {
    Card::parse(&sovr_fuzz::signed("card", include_str!("../samples/card/claims"))).unwrap()
});

libfuzzer_sys::fuzz_target!(|fields: &str| {
    sovr_messaging::fuzz_envelope(&CARD, fields);
});
