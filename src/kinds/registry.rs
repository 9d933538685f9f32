//! One entry for each kind that Portreeve admits, or judges others under. The kinds that are only
//! audited are in `audit::KINDS`.

use kube::CustomResourceExt;

use super::{Context, Crd, Kind, Mutation, Scope, Webhook, feature_is_off};
use crate::{
    audit, aws, exceptions, iam_sync,
    model::GroupKind,
    role::{guardrail, iamrole, objects},
};

const CLASSIC: &str = "kyverno.io";
const CEL: &str = "policies.kyverno.io";

static IAMROLE_WEBHOOK: Webhook = Webhook {
    route: "iamrole",
    part: "iam",
    version: "v1alpha1",
    resources: &["iamroles"],
    judged_label: None,
    mutate: Some(Mutation {
        patch: iam_sync::defaults,
        is_needed: iam_sync::NEEDS_DEFAULTS,
    }),
};
static EXCEPTION_WEBHOOK: Webhook = Webhook {
    route: "policyexception",
    part: "exceptions",
    version: "*",
    resources: &["policyexceptions"],
    judged_label: Some(exceptions::TTL_LABEL),
    mutate: None,
};
/// For every kind in Portreeve's own group.
static CONFIG_WEBHOOK: Webhook = Webhook {
    route: "config",
    part: "cluster",
    version: "v1alpha1",
    resources: &["*"],
    judged_label: None,
    mutate: None,
};

const EKS_RESOURCES: &[&str] = &[
    "accessentries",
    "accesspolicyassociations",
    "addons",
    "podidentityassociations",
];
static ACK_WEBHOOK: Webhook = role_objects("ack", "ack", &["*"], None);
static ACK_EKS_WEBHOOK: Webhook = role_objects("ack-eks", "ack", EKS_RESOURCES, None);
const CLAIM: Option<&str> = Some(objects::CLAIM_NAMESPACE);
static CROSSPLANE_WEBHOOK: Webhook = role_objects("crossplane", "crossplane", &["*"], CLAIM);
static CROSSPLANE_EKS_WEBHOOK: Webhook =
    role_objects("crossplane-eks", "crossplane", EKS_RESOURCES, CLAIM);

pub static KINDS: &[Kind] = &[
    Kind {
        crd: Some(Crd {
            part: "iam",
            definition: iamrole::resource::crd,
            verbs: &["get", "list", "watch", "patch"],
        }),
        webhook: Some(&IAMROLE_WEBHOOK),
        admit: Some(|judges, review| {
            Box::pin(async move {
                match &judges.iam {
                    Some(iam) => iam.admit(review).await,
                    None => feature_is_off("iam"),
                }
            })
        }),
        judge_in_inventory: Some(|judges, object| judges.iam.judge(object).unwrap_or_default()),
        ..Kind::new(iamrole::KIND, Scope::Namespace, Context::Never)
    },
    Kind {
        judge_alone: Some(guardrail::judge_config),
        admit: Some(|judges, review| {
            Box::pin(async move {
                let iam = judges.iam.as_ref();
                iam.map(|iam| iam.judge_guardrail(&review.object))
                    .unwrap_or_default()
            })
        }),
        judge_in_inventory: Some(|judges, object| judges.iam.judge_guardrail(object)),
        ..own_guardrail(guardrail::KIND, "iam", guardrail::IamGuardrail::crd)
    },
    Kind {
        judge_alone: Some(guardrail::judge_exemption),
        admit: Some(|judges, review| {
            Box::pin(async move {
                let iam = judges.iam.as_ref();
                iam.map(|iam| iam.judge_exemption(&review.object))
                    .unwrap_or_default()
            })
        }),
        judge_in_inventory: Some(|judges, object| judges.iam.judge_exemption(object)),
        ..own_guardrail(
            guardrail::EXEMPTION_KIND,
            "iam",
            guardrail::IamExemption::crd,
        )
    },
    Kind {
        judge_alone: Some(exceptions::judge_guardrail),
        ..own_guardrail(
            exceptions::GUARDRAIL_KIND,
            "exceptions",
            exceptions::ExceptionGuardrail::crd,
        )
    },
    Kind {
        judge_alone: Some(exceptions::judge_bypass),
        ..own(
            exceptions::BYPASS_KIND,
            Scope::Cluster,
            "exceptions",
            exceptions::PolicyBypass::crd,
        )
    },
    Kind {
        judge_alone: Some(|object| {
            [
                aws::judge_config(object),
                iam_sync::judge_role_settings(object),
            ]
            .concat()
        }),
        ..own(
            aws::CONFIG_KIND,
            Scope::OwnNamespace,
            "aws",
            aws::AwsConfig::crd,
        )
    },
    Kind {
        judge_alone: Some(audit::judge_config),
        ..own(
            audit::CONFIG_KIND,
            Scope::OwnNamespace,
            "audit",
            audit::AuditConfig::crd,
        )
    },
    role_object(objects::ACK_IAM, "*", Scope::Namespace, &ACK_WEBHOOK),
    role_object(
        objects::CROSSPLANE_IAM,
        "*",
        Scope::Namespace,
        &CROSSPLANE_WEBHOOK,
    ),
    role_object(
        objects::CROSSPLANE_CLUSTER_IAM,
        "*",
        Scope::Cluster,
        &CROSSPLANE_WEBHOOK,
    ),
    ack_eks("PodIdentityAssociation"),
    ack_eks("Addon"),
    ack_eks("AccessEntry"),
    crossplane_eks("PodIdentityAssociation"),
    crossplane_eks("Addon"),
    crossplane_eks("AccessEntry"),
    crossplane_eks("AccessPolicyAssociation"),
    crossplane_cluster_eks("PodIdentityAssociation"),
    crossplane_cluster_eks("Addon"),
    crossplane_cluster_eks("AccessEntry"),
    crossplane_cluster_eks("AccessPolicyAssociation"),
    policy_exception(CLASSIC),
    policy_exception(CEL),
    context(CLASSIC, "ClusterPolicy", Scope::Cluster),
    context(CLASSIC, "Policy", Scope::Namespace),
    context(CEL, "DeletingPolicy", Scope::Cluster),
    context(CEL, "GeneratingPolicy", Scope::Cluster),
    context(CEL, "ImageValidatingPolicy", Scope::Cluster),
    context(CEL, "MutatingPolicy", Scope::Cluster),
    context(CEL, "ValidatingPolicy", Scope::Cluster),
    context(CEL, "NamespacedDeletingPolicy", Scope::Namespace),
    context(CEL, "NamespacedGeneratingPolicy", Scope::Namespace),
    context(CEL, "NamespacedImageValidatingPolicy", Scope::Namespace),
    context(CEL, "NamespacedMutatingPolicy", Scope::Namespace),
    context(CEL, "NamespacedValidatingPolicy", Scope::Namespace),
    context("", "Namespace", Scope::Cluster),
    Kind::new(
        GroupKind::new("", "ConfigMap"),
        Scope::Namespace,
        Context::Singleton(iam_sync::is_iam_managers_config_map),
    ),
    Kind::new(
        GroupKind::new("", "ServiceAccount"),
        Scope::Namespace,
        Context::ForAccess,
    ),
];

/// A kind of Portreeve's own group, which the platform team writes and Portreeve only watches.
const fn own(
    name: GroupKind<'static>,
    scope: Scope,
    part: &'static str,
    definition: super::Definition,
) -> Kind {
    Kind {
        crd: Some(Crd {
            part,
            definition,
            verbs: &["list", "watch"],
        }),
        webhook: Some(&CONFIG_WEBHOOK),
        ..Kind::new(name, scope, Context::Always)
    }
}

/// A guardrail or an exemption is read again before its status is written.
const fn own_guardrail(
    name: GroupKind<'static>,
    part: &'static str,
    definition: super::Definition,
) -> Kind {
    Kind {
        crd: Some(Crd {
            part,
            definition,
            verbs: &["get", "list", "watch"],
        }),
        ..own(name, Scope::Cluster, part, definition)
    }
}

const fn policy_exception(group: &'static str) -> Kind {
    Kind {
        webhook: Some(&EXCEPTION_WEBHOOK),
        admit: Some(|judges, review| {
            Box::pin(async move {
                match &judges.exceptions {
                    Some(exceptions) => exceptions.admit(review).await,
                    None => feature_is_off("exceptions"),
                }
            })
        }),
        judge_in_inventory: Some(|judges, object| {
            judges.exceptions.judge(object).unwrap_or_default()
        }),
        ..Kind::new(
            GroupKind::new(group, "PolicyException"),
            Scope::Namespace,
            Context::Never,
        )
    }
}

const fn role_objects(
    route: &'static str,
    part: &'static str,
    resources: &'static [&'static str],
    judged_label: Option<&'static str>,
) -> Webhook {
    Webhook {
        route,
        part,
        version: "*",
        resources,
        judged_label,
        mutate: None,
    }
}

/// A kind of ACK or Crossplane.
const fn role_object(
    group: &'static str,
    kind: &'static str,
    scope: Scope,
    webhook: &'static Webhook,
) -> Kind {
    Kind {
        webhook: Some(webhook),
        admit: Some(|judges, review| {
            Box::pin(async move {
                match &judges.iam {
                    Some(iam) => iam.admit_role_object(review).await,
                    None => feature_is_off("iam"),
                }
            })
        }),
        judge_in_inventory: Some(|judges, object| judges.iam.judge_role_object(object)),
        ..Kind::new(GroupKind::new(group, kind), scope, Context::Never)
    }
}

const fn ack_eks(kind: &'static str) -> Kind {
    role_object(objects::ACK_EKS, kind, Scope::Namespace, &ACK_EKS_WEBHOOK)
}

const fn crossplane_eks(kind: &'static str) -> Kind {
    role_object(
        objects::CROSSPLANE_EKS,
        kind,
        Scope::Namespace,
        &CROSSPLANE_EKS_WEBHOOK,
    )
}

const fn crossplane_cluster_eks(kind: &'static str) -> Kind {
    role_object(
        objects::CROSSPLANE_CLUSTER_EKS,
        kind,
        Scope::Cluster,
        &CROSSPLANE_EKS_WEBHOOK,
    )
}

/// Another product's kind, which others are judged under.
const fn context(group: &'static str, kind: &'static str, scope: Scope) -> Kind {
    Kind::new(GroupKind::new(group, kind), scope, Context::Always)
}
