//! What the audit costs.
//!
//! ```text
//! PORTREEVE_TEST_DATA=... cargo bench --bench audit -- files     `check` beside `trivy config`
//! cargo bench --bench audit -- cluster                           10,000 workloads
//! ```
//!
//! With no argument it runs both. It needs Linux and GNU time.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

mod cluster;
mod files;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

#[tokio::main]
async fn main() {
    let chosen: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let wants = |part: &str| chosen.is_empty() || chosen.iter().any(|name| name == part);
    if wants("files") {
        files::run();
    }
    if wants("cluster") {
        cluster::run().await;
    }
}
