//! The entry point for fuzzing the reader of the AWS CLI's saved output.

use super::{Contents, Inputs, MemoryLimit, Reading};

/// Panics if the text gives another inventory when read directly than by way of its values.
pub fn exercise(text: &str) {
    let [direct, from_values] = [true, false].map(|is_direct| {
        let (limit, mut inputs) = (MemoryLimit::new(64), Inputs::new(true));
        let reading = Reading {
            reads_aws: is_direct,
            packing: None,
        };
        inputs.add_file(Contents::parse("-", text, &limit, reading), &limit);
        (inputs.errors.is_empty()).then(|| inputs.aws_output.into_inventory())
    });
    // Only the values show a flaw in a field that nothing reads.
    if from_values.is_some() {
        assert_eq!(direct, from_values);
    }
}
