#![no_main]

use sovr_core::Unit;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for decimals in [6, 8, 12, 18] {
        let unit = Unit::new("BTC", decimals);
        if let Ok(amount) = unit.parse(text) {
            assert_eq!(unit.parse(&unit.format(amount)).unwrap(), amount);
        }
    }
});
