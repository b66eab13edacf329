#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sovr_memory::fuzzing::vector(bytes);
});
