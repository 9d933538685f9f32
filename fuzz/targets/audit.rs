//! No object or scanner log panics the audit, escapes its hash or makes an oversized report.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    portreeve::unstable::exercise_audit(&String::from_utf8_lossy(bytes));
});
