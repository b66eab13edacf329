#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    sovr_wallet::x402::fuzz_offer(text);
});
