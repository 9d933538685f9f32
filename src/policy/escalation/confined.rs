//! Whether a grant is aimed only at resources that the policy names.
//!
//! A grant is not confined if it reaches a resource whose name has, in a place that matters, a
//! character that no policy can hold. Only a wildcard matches that character, and the wildcard
//! matches any other there too. So the verdict follows from what is matched, whatever the spelling.

use std::collections::BTreeSet;

use crate::{
    model::Budget,
    policy::{
        arn_pattern::ArnPattern,
        glob::{COLON, Glob, Token},
        pattern::{Form, Pattern},
        statement::{Constraint, Policy, Statement, Subject},
    },
};

/// IAM stores no character past U+00FF.
const UNWRITTEN: Token = Token::Char('\u{e000}');

/// How much of a name has to be written out. `role/a*` is everyone's, and `role/ml-*` a team's.
const FIXED_CHARACTERS: usize = 3;

/// A type of resource that has a role: its service, and what comes before its name in an ARN.
#[derive(Clone, Copy)]
enum Target<'a> {
    /// People choose the name, so its beginning can mark a team's.
    Named(&'a str, &'a str),
    /// AWS chooses the ID, so no part of it says whose it is.
    Numbered(&'a str, &'a str),
}

const INSTANCE: Target = Target::Numbered("ec2", "instance/i-");
const MANAGED_INSTANCE: Target = Target::Numbered("ssm", "managed-instance/mi-");
const TASK: Target = Target::Named("ecs", "task/");

fn targets(action: &str) -> Option<&'static [Target<'static>]> {
    use Target::{Named, Numbered};
    Some(match action.split_once(':')? {
        // The console puts its roles under `service-role/`, and every team's begin with `k8s-`.
        ("sts", _) => &[
            Named("iam", "role/"),
            Named("iam", "role/service-role/"),
            Named("iam", "role/k8s-"),
            Named("iam", "role/aws-reserved/sso.amazonaws.com/"),
        ],
        ("lambda", _) => &[Named("lambda", "function:")],
        ("glue", _) => &[Named("glue", "devEndpoint/")],
        ("apprunner", _) => &[Named("apprunner", "service/")],
        ("cloudformation", _) => &[Named("cloudformation", "stack/")],
        ("codebuild", _) => &[Named("codebuild", "project/")],
        ("ecs", _) => &[TASK, Named("ecs", "cluster/")],
        ("ssm", "StartSession") => &[INSTANCE, MANAGED_INSTANCE, TASK],
        ("ssm", _) => &[INSTANCE, MANAGED_INSTANCE],
        ("ec2", "CreateLaunchTemplateVersion" | "ModifyLaunchTemplate") => {
            &[Numbered("ec2", "launch-template/lt-")]
        }
        ("ec2" | "ec2-instance-connect", _) => &[INSTANCE],
        ("sagemaker", "CreateNotebookInstanceLifecycleConfig") => {
            &[Named("sagemaker", "notebook-instance-lifecycle-config/")]
        }
        ("sagemaker", _) => &[Named("sagemaker", "notebook-instance/")],
        ("bedrock-agentcore", _) => &[Named("bedrock-agentcore", "code-interpreter-custom/")],
        _ => return None,
    })
}

/// The resources of this action that no confined grant reaches.
pub fn unnamed_resources(action: &str) -> Constraint {
    resources(targets(action), Target::unnamed_arns)
}

/// Every resource through which this action leads to a role.
pub fn target_resources(action: &str) -> Constraint {
    resources(targets(action), |target| {
        target.with_aliases(vec![[target.start(), vec![Token::ManyInField]].concat()])
    })
}

/// Roles are named `k8s-CLUSTER.NAMESPACE.NAME`, so it is what follows the cluster that marks a
/// team's. These are the unnamed roles of each cluster that the policy's wildcards come after, and
/// those after `shared_prefixes`, with which this cluster's rules start many teams'.
pub fn unnamed_roles_of_clusters(
    policy: &Policy,
    shared_prefixes: &BTreeSet<String>,
) -> Option<Constraint> {
    let entries = policy.allows().flat_map(|allow| allow.resource.patterns());
    let wildcards = entries.filter(|entry| !entry.glob.is_literal());
    let of_clusters = wildcards.clone().filter_map(|entry| {
        let (_, name) = entry.text.split_once("/k8s-")?;
        let (cluster, _) = name.split_once('.')?;
        Some(format!("role/k8s-{}.", cluster.replace('?', "*")))
    });
    // A cluster may have hundreds of prefixes, and searching them all would spend the budget.
    let mut starts: BTreeSet<_> = wildcards.map(written_start).collect();
    if policy.allows().any(|allow| allow.resource.negated) {
        starts.insert(String::new());
    }
    let shared = shared_prefixes
        .iter()
        .map(|it| format!("role/{}", it.to_lowercase()));
    let near = shared.filter(|prefix| {
        (starts.iter()).any(|start| start.starts_with(prefix) || prefix.starts_with(start))
    });
    let prefixes: BTreeSet<_> = of_clusters.chain(near).collect();
    let targets = prefixes.iter().map(|prefix| Target::Named("iam", prefix));
    let targets: Vec<_> = targets.collect();
    // IAM ignores a name's case, so a team may spell a prefix in any.
    let in_any_case = |target: Target| {
        let mut arns = target.unnamed_arns();
        for token in arns.iter_mut().flatten() {
            *token = token.char().map_or(*token, Token::any_case);
        }
        arns
    };
    (!targets.is_empty()).then(|| resources(Some(&targets), in_any_case))
}

/// In lower case, the name in an ARN up to its first wildcard, variable or template.
fn written_start(entry: &Pattern) -> String {
    let arn = ArnPattern::new(entry);
    let start = arn.name().split(['*', '?', '$', '{']).next();
    start.unwrap_or_default().to_lowercase()
}

fn resources<'a>(
    targets: Option<&[Target<'a>]>,
    arns: impl Fn(Target<'a>) -> Vec<Vec<Token>>,
) -> Constraint {
    let Some(targets) = targets else {
        return Constraint::resource("*");
    };
    let pattern = |tokens| Pattern {
        glob: Glob::new(tokens, Vec::new(), None),
        ..Pattern::plain("*", Form::Resource)
    };
    let arns = targets.iter().copied().flat_map(arns);
    Constraint::any_of(Subject::Resource, arns.map(pattern).collect())
}

/// The policy without the entries of its Allows that cannot match what `unnamed` allows. A search
/// would show the same, but costs too much for a policy that names hundreds of resources.
pub fn without_named_resources(policy: &Policy, unnamed: &Policy, budget: &Budget) -> Policy {
    let may_reach = |entry: &&Pattern| {
        let mut arns = unnamed.allows().flat_map(|allow| allow.resource.patterns());
        !entry.glob.is_literal()
            && arns.any(|arn| may_overlap(&entry.glob, &arn.glob.tokens, budget))
    };
    let cut = |statement: &Statement| {
        if !statement.allows || statement.resource.negated {
            return Some(statement.clone());
        }
        let entries = statement.resource.patterns().iter();
        let kept: Vec<_> = entries.filter(may_reach).cloned().collect();
        (!kept.is_empty()).then(|| Statement {
            resource: statement.resource.with_patterns(kept).into(),
            ..statement.clone()
        })
    };
    Policy::new(policy.statements.iter().filter_map(cut).collect())
}

/// False only if no text matches both. It follows the places in `arn` that `entry` can reach.
fn may_overlap(entry: &Glob, arn: &[Token], budget: &Budget) -> bool {
    let agree = |ours: Token, theirs: Token| {
        ours.char().is_none_or(|c| theirs.accepts(c))
            && theirs.char().is_none_or(|c| ours.accepts(c))
    };
    let mut places = vec![0];
    let tokens = entry.tokens.iter().map(|token| Some(entry.widened(*token)));
    for ours in tokens.chain([None]) {
        let star = ours.filter(|token| token.is_star());
        // A star of `arn` can match nothing, and one of `entry` can take any number of places.
        let is_passed = |at: usize| {
            (arn.get(at)).is_some_and(|it| it.is_star() || star.is_some_and(|s| agree(s, *it)))
        };
        let mut reached = Vec::new();
        for mut at in places {
            while reached.last().is_none_or(|last| *last < at) {
                reached.push(at);
                at += usize::from(is_passed(at));
            }
        }
        if reached.is_empty() || !budget.spend(reached.len()) {
            return budget.is_spent();
        }
        let step = |ours: Token, at: usize| {
            let theirs = arn.get(at).filter(|theirs| agree(ours, **theirs))?;
            Some(at + usize::from(!theirs.is_star()))
        };
        places = match ours.filter(|token| !token.is_star()) {
            Some(ours) => reached.iter().filter_map(|at| step(ours, *at)).collect(),
            None => reached,
        };
    }
    places.contains(&arn.len())
}

impl Target<'_> {
    /// What comes before the name in its ARNs.
    fn start(self) -> Vec<Token> {
        let (Self::Named(service, prefix) | Self::Numbered(service, prefix)) = self;
        let token = |c| match c {
            '*' => Token::ManyInField,
            c => Token::Char(c),
        };
        let start = format!("arn:*:{service}:*:*:{prefix}");
        start.chars().map(token).collect()
    }

    fn unnamed_arns(self) -> Vec<Vec<Token>> {
        use Token::{ManyInField, OneInField};
        let start = self.start();
        let leads = match self {
            Self::Named(..) => (0..FIXED_CHARACTERS)
                .map(|count| vec![OneInField; count])
                .collect(),
            Self::Numbered(..) => vec![vec![ManyInField]],
        };
        let arn = |lead: &Vec<Token>| [&start[..], lead, &[UNWRITTEN, ManyInField]].concat();
        self.with_aliases(leads.iter().map(arn).collect())
    }

    /// A function's ARN may go on with a version or an alias.
    fn with_aliases(self, mut arns: Vec<Vec<Token>>) -> Vec<Vec<Token>> {
        let (Self::Named(service, _) | Self::Numbered(service, _)) = self;
        if service == "lambda" {
            let with_alias = |arn: &Vec<Token>| [arn, &[COLON, Token::ManyInField][..]].concat();
            arns.extend(Vec::from_iter(arns.iter().map(with_alias)));
        }
        arns
    }
}
