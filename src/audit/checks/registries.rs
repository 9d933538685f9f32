//! Checks on where images come from.

use super::{
    Check, Object, Pattern, Pod,
    Predicate::{self, Workload},
    Subject, Violations, ascii_pattern, failing_paths,
};
use crate::model::{
    FieldPath,
    Severity::{High, Medium},
    text_at,
};

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0124",
        High,
        "allows an image prefix that strangers can also publish under",
        "end the prefix with a slash, or name a whole repository",
        Predicate::Object(&["K8sAllowedRepos"], open_prefix),
    ),
    Check::trivy(
        "KSV-0125",
        Medium,
        "pulls from a registry that is not trusted",
        "use a trusted registry, or list this one in the AuditConfig's trustedRegistries",
        Workload(|object, pod, violations| images(object, pod, Trust::Untrusted, violations)),
    ),
    Check::portreeve(
        "PRV-0018",
        Medium,
        "pulls from a registry that only looks trusted, or names none though trustedRegistries is set",
        "start the image with a trusted registry's host",
        Workload(|object, pod, violations| images(object, pod, Trust::Doubtful, violations)),
    ),
];

/// The hosts that define these checks in Trivy. They are only ever compared with text.
pub(super) mod hosts {
    pub const OPEN_TO_ALL: &str = "docker.io";
    pub const TRUSTED: &[&str] = &[
        "azurecr.io",
        "gcr.io",
        "ecr.cn-north-1.amazonaws.com.cn",
        "ecr.cn-northwest-1.amazonaws.com.cn",
    ];
    /// What stands before and after a region.
    pub const REGIONAL: (&str, &str) = ("ecr", ".amazonaws.com");
}

#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Trusted,
    /// Trivy lets it pass, but it does not come from a trusted registry.
    Doubtful,
    Untrusted,
}

fn images<'a>(object: &Object<'a>, pod: &Pod<'a>, wanted: Trust, violations: &mut Violations<'a>) {
    let failing = (pod.containers.iter())
        .filter(|it| trust(text_at(it.value, "image"), object.trusted_registries) == wanted);
    violations.extend(failing.map(|container| container.violation("image")));
}

fn trust(image: &str, configured: &[String]) -> Trust {
    let is_whole_name = |before: &str| before.is_empty() || before.ends_with('.');
    match (image.split_once('/'), configured) {
        (None, []) => Trust::Trusted,
        (None, _) => Trust::Doubtful,
        (Some((host, _)), []) => match before_default_host(host) {
            Some(before) if is_whole_name(before) => Trust::Trusted,
            Some(_) => Trust::Doubtful,
            None => Trust::Untrusted,
        },
        (Some((host, _)), configured) => {
            let covers = |entry: &String| match entry.trim_end_matches('/') {
                folder if folder.contains('/') => {
                    (image.strip_prefix(folder)).is_some_and(|it| it.starts_with(['/', ':', '@']))
                }
                domain => host.strip_suffix(domain).is_some_and(is_whole_name),
            };
            if configured.iter().any(covers) {
                Trust::Trusted
            } else {
                Trust::Untrusted
            }
        }
    }
}

/// What comes before the default trusted name that the host ends with.
fn before_default_host(host: &str) -> Option<&str> {
    let regional = || {
        let (service, domain) = hosts::REGIONAL;
        let (rest, region) = host.strip_suffix(domain)?.rsplit_once('.')?;
        rest.strip_suffix(service).filter(|_| is_region(region))
    };
    let fixed = hosts::TRUSTED
        .iter()
        .find_map(|name| host.strip_suffix(name));
    fixed.or_else(regional)
}

/// Matches the shape of a region, so that new regions count. It must not match `s3-us-west-2`,
/// under which anyone can name a bucket.
fn is_region(label: &str) -> bool {
    static REGION: Pattern = Pattern::new(|| ascii_pattern("^[a-z]{2}(-gov)?-[a-z]+-[0-9]+$"));
    REGION.is_match(label.as_bytes())
}

fn open_prefix<'a>(object: &Object<'a>, violations: &mut Violations<'a>) {
    fn is_open(prefix: &str) -> bool {
        match prefix.split_once('/') {
            None => !prefix.contains(':'),
            Some((host, rest)) => host == hosts::OPEN_TO_ALL && !rest.contains('/'),
        }
    }
    if text_at(object.value, "apiVersion") == "constraints.gatekeeper.sh/v1beta1" {
        let (root, field) = (FieldPath::default(), "spec.parameters.repos.*");
        let open = failing_paths(object.value, &root, field, |it| {
            it.as_str().is_some_and(is_open)
        });
        violations.extend(open.into_iter().map(|path| (Subject::Object, path)));
    }
}
