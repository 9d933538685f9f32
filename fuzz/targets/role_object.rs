//! No object of ACK or Crossplane panics the reader, and the cache reads it as admission does.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| portreeve::unstable::exercise_role_object(text));
