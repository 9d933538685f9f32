//! `kill -9` between any two calls to IAM and EKS loses, leaks and duplicates no association.

use futures::future::join_all;

use super::{policies::attaching, *};

/// Each held call takes up one of the controller's eight workers.
const AT_ONCE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Create,
    /// Another ServiceAccount and another managed policy take the place of the first.
    Swap,
    /// From IRSA.
    Move,
    Delete,
    /// The Iamrole is deleted while Portreeve is down, halfway through making its role.
    Abandon,
}

/// What is left, less what differs from one namespace to the next.
type Outcome = (Option<(Vec<String>, String)>, Vec<Value>);

impl Step {
    /// Gives `status.syncedHash`.
    async fn prepare(self, subject: &Subject<'_>) -> Value {
        let object = match self {
            Self::Create | Self::Abandon => return Value::Null,
            Self::Move => subject.with_irsa(),
            Self::Swap | Self::Delete => attaching(subject.with_pods("old"), &["shared-a"]),
        };
        subject.apply(object).await;
        subject.state("Ready").await["syncedHash"].take()
    }

    async fn begin(self, subject: &Subject<'_>) {
        match self {
            Self::Delete => subject.start_deleting().await,
            _ => {
                _ = subject
                    .apply(attaching(subject.with_pods("api"), &["shared-b"]))
                    .await
            }
        }
    }

    async fn finish(self, subject: &Subject<'_>, hash: &Value) -> Outcome {
        match self {
            Self::Delete | Self::Abandon => subject.gone().await,
            _ => _ = subject.synced_since(hash).await,
        }
        if self == Self::Move {
            let annotations = subject.service_account_until("api", |_| true).await;
            assert_eq!(annotations[ROLE_ARN], Value::Null);
        }
        let role = subject.held().await;
        let role = role.map(|it| {
            (
                it.attached,
                it.trust.to_string().replace(&subject.namespace, ""),
            )
        });
        let associations = subject.associations().into_iter();
        let associations =
            associations.map(|it| json!([it["serviceAccount"], it["roleArn"] == subject.arn()]));
        (role, associations.collect())
    }
}

#[tokio::test]
async fn a_kill_after_any_call_ends_as_an_undisturbed_step_does() {
    let stack = &start_on_eks().await;
    let mut cuts = Vec::new();
    for step in [Step::Create, Step::Swap, Step::Move, Step::Delete] {
        let calm = Subject::fresh(stack, "calm").await;
        let hash = step.prepare(&calm).await;
        let before = calm.all_calls().len();
        step.begin(&calm).await;
        let expected = step.finish(&calm, &hash).await;
        let wanted = Vec::from_iter((step != Step::Delete).then(|| json!(["api", true])));
        assert_eq!(expected.1, wanted);
        let calls = calm.all_calls().len() - before;
        assert!(calls >= 6, "{step:?} made {calls} calls");
        cuts.extend((0..calls).map(|call| (step, call, expected.clone())));
        if step == Step::Create {
            cuts.extend((0..calls).map(|call| (Step::Abandon, call, Outcome::default())));
        }
    }

    for batch in cuts.chunks(AT_ONCE) {
        let prepare = async |(step, ..): &(Step, usize, Outcome)| {
            let subject = Subject::fresh(stack, "crash").await;
            (step.prepare(&subject).await, subject)
        };
        let subjects = join_all(batch.iter().map(prepare)).await;
        let cases = || batch.iter().zip(&subjects);
        let stalls = cases().map(|((step, call, _), (_, subject))| async move {
            let rule = stack
                .iam_proxy()
                .on(subject.is_any_call())
                .after(*call)
                .times(1);
            let rule = rule.then(Fault::HoldReply);
            step.begin(subject).await;
            rule.hit().await;
        });
        join_all(stalls).await;
        stack.server.kill();
        stack.iam_proxy().heal();
        for ((step, call, _), (_, subject)) in cases() {
            match step {
                Step::Abandon => subject.start_deleting().await,
                Step::Move => assert!(has_access(subject).await, "a gap after call {call}"),
                _ => {}
            }
        }
        // Only to save waiting for it to run out.
        stack.delete("Lease", NAMESPACE, "portreeve").await;
        stack.serve().await;
        for ((step, call, expected), (hash, subject)) in cases() {
            assert_eq!(
                step.finish(subject, hash).await,
                *expected,
                "{step:?}, killed after call {call}"
            );
            let writes = subject.all_writes();
            let most = if *step == Step::Swap { 2 } else { 1 };
            assert!(
                writes.iter().filter(|it| *it == CREATE).count() <= most,
                "{writes:?}"
            );
        }
    }
}

/// Whether a new pod of the ServiceAccount would get the role.
async fn has_access(subject: &Subject<'_>) -> bool {
    let trust = subject.held().await.unwrap().trust.to_string();
    if !subject.associations().is_empty() {
        return trust.contains("pods.eks.amazonaws.com");
    }
    let annotations = subject.service_account_until("api", |_| true).await;
    annotations[ROLE_ARN] == subject.arn() && trust.contains("system:serviceaccount")
}
