#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    sovr_memory::fuzzing::filter(text);
});
