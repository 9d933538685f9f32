//! Converting an Iamrole there and back loses nothing.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| portreeve::unstable::exercise_conversion(data));
