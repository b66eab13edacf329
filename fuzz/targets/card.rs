#![no_main]

use sovr_fuzz::signed;
use sovr_messaging::Card;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for card in [text, &signed("card", text)].map(Card::parse).into_iter().flatten() {
        assert!(!card.name().contains(char::is_control));
        assert_eq!(Card::parse(&card.signed).unwrap().address, card.address);
    }
});
