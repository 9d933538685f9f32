//! No file panics the reader, and both ways of reading the AWS CLI's output agree.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    portreeve::unstable::exercise_aws_output(&String::from_utf8_lossy(bytes));
});
