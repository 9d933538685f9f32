mod compiling;
mod limits;
mod policy_failure;

use super::{Fault, read, reduced};

fn fault(expression: &str) -> Option<Fault> {
    read(&[expression]).remove(0).fault
}

/// The lines of a table, without their indentation.
fn rows(table: &str) -> impl Iterator<Item = &str> {
    table.lines().map(str::trim).filter(|row| !row.is_empty())
}

#[track_caller]
fn assert_refused(expression: &str, expected: &str) {
    let found = fault(expression);
    assert!(
        found.as_ref().is_some_and(|f| f.why().contains(expected)),
        "{expression:.200}: expected {expected:?}, found {found:?}"
    );
}
