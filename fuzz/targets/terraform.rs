//! No plan panics the reader, and the same plan always gets the same verdicts.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| portreeve::unstable::exercise_terraform(text));
