//! No baseline panics its reader, and the layout of one does not matter.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    portreeve::unstable::exercise_baseline(&String::from_utf8_lossy(bytes));
});
