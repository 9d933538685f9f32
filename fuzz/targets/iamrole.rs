//! No Iamrole causes a panic, gets a name that IAM refuses, or sets a tag that proves ownership.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| portreeve::unstable::exercise_iamrole(input));
