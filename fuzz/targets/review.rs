//! No request body causes a panic, or has an object judged as other than it was sent.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| portreeve::unstable::exercise_review(input));
