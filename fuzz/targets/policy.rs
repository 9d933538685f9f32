//! Any JSON is parsed as a policy or refused with a reason, and answers never contradict each other.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| portreeve::unstable::exercise_policy(bytes));
