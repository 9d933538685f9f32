//! No spec or CEL expression causes a panic, and none judged confined matches another namespace.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| portreeve::unstable::exercise_exceptions(input));
