use crate::support::*;
#[tokio::test]
async fn starts() {
    let t = std::time::Instant::now();
    let stack = Stack::builder().start().await;
    eprintln!(
        "{:?} {} {}",
        t.elapsed(),
        stack.server.readiness().await,
        stack.server.logs()
    );
    stack.server.restart().await;
}
