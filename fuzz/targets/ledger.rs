#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sovr_wallet::register(&[]);
    sovr_gate::ledger::fuzz_lines(bytes);
});
