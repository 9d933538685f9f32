//! `kill -9` between any two IAM calls loses, leaks and duplicates nothing.

use futures::future::join_all;
use serde_json::json;

use super::*;
use crate::support::Fault;

/// Each held call takes up one of the controller's eight workers.
const AT_ONCE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Create,
    Adopt,
    Update,
    Delete,
}

impl Step {
    async fn prepare(self, subject: &Subject<'_>) {
        match self {
            Self::Create => {}
            Self::Adopt => _ = subject.made_by_iam_manager().await,
            Self::Update | Self::Delete => {
                _ = subject
                    .ready(annotated(subject.object(), TAGS, "old=1"))
                    .await
            }
        }
    }

    async fn begin(self, subject: &Subject<'_>) {
        let mut object = granting(annotated(subject.object(), TAGS, "new=1"), "s3:PutObject");
        object["spec"]["AssumeRolePolicyDocument"] =
            trusting(json!({"Service": "lambda.amazonaws.com"}));
        match self {
            Self::Delete => subject.start_deleting().await,
            _ => _ = subject.apply(object).await,
        }
    }

    /// The role that results, less what differs from one role to the next.
    async fn finish(
        self,
        subject: &Subject<'_>,
        id_before_the_crash: Option<&str>,
    ) -> Option<Held> {
        match self {
            Self::Delete => subject.gone().await,
            _ => _ = subject.state("Ready").await,
        }
        let mut held = subject.held().await?;
        assert_eq!(
            held.tags.remove("portreeve.dev/name").as_ref(),
            Some(&subject.name)
        );
        assert!(
            id_before_the_crash.is_none_or(|id| id == held.id),
            "{} was made twice",
            subject.role
        );
        Some(Held {
            id: String::new(),
            ..held
        })
    }
}

#[tokio::test]
async fn a_kill_after_any_call_of_any_step_ends_as_an_undisturbed_step_does() {
    let stack = start(Stack::builder(), "1h").await;
    let team = stack.namespace("crash").await;
    let subject = |step: Step, name: &str| {
        Subject::new(&stack, &team, &format!("{step:?}-{name}").to_lowercase())
    };

    let mut cuts = Vec::new();
    for step in [Step::Delete, Step::Create, Step::Adopt, Step::Update] {
        let calm = subject(step, "calm");
        step.prepare(&calm).await;
        let before = calm.calls().len();
        step.begin(&calm).await;
        let expected = step.finish(&calm, None).await;
        assert_eq!(expected.is_none(), step == Step::Delete);
        let calls = calm.calls().len() - before;
        assert!(calls >= 4, "{step:?} made {calls} calls");
        cuts.extend((0..calls).map(|call| {
            (
                step,
                call,
                subject(step, &call.to_string()),
                expected.clone(),
            )
        }));
    }

    for batch in cuts.chunks(AT_ONCE) {
        join_all(
            batch
                .iter()
                .map(|(step, _, subject, _)| step.prepare(subject)),
        )
        .await;
        let stall = async |(step, call, subject, _): &(Step, usize, Subject, _)| {
            let rule = stack
                .iam_proxy()
                .on(subject.is_call(""))
                .after(*call)
                .times(1)
                .then(Fault::HoldReply);
            step.begin(subject).await;
            rule.hit().await;
            subject.held().await.map(|held| held.id)
        };
        let ids = join_all(batch.iter().map(stall)).await;
        stack.server.kill();
        stack.iam_proxy().heal();
        // Only to save waiting for it to run out.
        stack.delete("Lease", NAMESPACE, "portreeve").await;
        stack.serve().await;
        for ((step, call, subject, expected), id) in batch.iter().zip(ids) {
            assert_eq!(
                step.finish(subject, id.as_deref()).await,
                *expected,
                "{step:?}, killed after call {call}"
            );
        }
    }
    let kept = cuts
        .iter()
        .filter(|(step, ..)| *step != Step::Delete)
        .count()
        + 3;
    assert_eq!(stack.moto().role_names().await.len(), kept);
}
