//! ARNs that no resource has, or none that their statement's actions take.

use std::collections::BTreeSet;

use crate::{
    model::{arn::partitions, nearest, quoted},
    policy::{
        arn_pattern::ArnPattern,
        catalogue,
        formats::{self, Format},
        pattern::{Pattern, TEMPLATES},
        statement::Statement,
    },
};

/// The length of what Secrets Manager adds to a secret's name, after a hyphen.
const SECRET_SUFFIX: usize = 6;

/// The services in which no resource is AWS's own, so that none lacks its account or its region.
const CUSTOMER_OWNED_SERVICES: [&str; 11] = [
    "dynamodb",
    "ecr",
    "ecs",
    "iam",
    "kinesis",
    "kms",
    "logs",
    "secretsmanager",
    "sns",
    "sqs",
    "sts",
];

/// How the names of actions that take one type of resource start, in lower case.
const ON_OBJECTS: &str = "s3:getobject s3:putobject s3:deleteobject s3:restoreobject s3:*object \
    s3:abortmultipartupload s3:listmultipartuploadparts";
const ON_BUCKETS: &str = "s3:listbucket s3:getbucket s3:putbucket s3:createbucket s3:deletebucket \
    s3:getlifecycle s3:putlifecycle s3:getencryption s3:putencryption s3:getreplication \
    s3:putreplication";
const ON_KEYS: &str = "kms:encrypt kms:decrypt kms:reencrypt kms:generatedatakey kms:sign \
    kms:verify kms:describekey kms:disablekey kms:schedulekeydeletion kms:putkeypolicy \
    kms:creategrant";
const ON_ROLES: &str = "iam:passrole";

/// What a statement's actions can be used on, worked out once for all of its resources.
pub struct Actions {
    /// `None` if they may be of any service.
    services: Option<BTreeSet<String>>,
    only_on_objects: bool,
    only_on_buckets: bool,
    only_on_keys: bool,
    only_on_roles: bool,
}

impl Actions {
    pub fn new(statement: &Statement) -> Self {
        let entries = statement.action.patterns().iter();
        let actions: Vec<_> = entries.map(|action| action.text.to_lowercase()).collect();
        let service_of = |action: &str| {
            let (service, _) = action.split_once(':')?;
            (!service.contains(['*', '?'])).then(|| service.to_owned())
        };
        let services: Option<BTreeSet<_>> = actions.iter().map(|it| service_of(it)).collect();
        let services =
            services.filter(|_| !statement.action.negated && !statement.resource.negated);
        let are_all = |service: &str, starts: &str| {
            let mut own = actions.iter().filter(|action| action.starts_with(service));
            let is_listed = |action: &String| starts.split(' ').any(|it| action.starts_with(it));
            services.is_some() && own.clone().next().is_some() && own.all(is_listed)
        };
        Self {
            only_on_objects: are_all("s3:", ON_OBJECTS),
            only_on_buckets: are_all("s3:", ON_BUCKETS),
            only_on_keys: are_all("kms:", ON_KEYS),
            // STS's actions take a role too, and other services' may take what is not one.
            only_on_roles: are_all("", ON_ROLES),
            services,
        }
    }
}

/// Why the pattern matches no resource, or matches only by a wildcard that leaves its field.
pub fn arn_problem(pattern: &Pattern, actions: Option<&Actions>) -> Option<String> {
    if !pattern.text.starts_with("arn:") {
        return None;
    }
    let arn = ArnPattern::new(pattern);
    if let Some((field, text)) = arn.misplaced() {
        return Some(format!(
            "has {} where the {field} belongs; write each field of \
             arn:PARTITION:SERVICE:REGION:ACCOUNT:NAME",
            quoted(text)
        ));
    }
    if let Some(problem) = partition_or_region_problem(&arn) {
        return Some(problem);
    }
    let account = arn.account();
    if !account.is_empty() && account.len() != 12 && account.bytes().all(|b| b.is_ascii_digit()) {
        return Some(format!(
            "matches nothing, as an account has 12 digits and this has {}",
            account.len()
        ));
    }
    let (service, name) = (arn.outline(arn.service()), arn.outline(arn.name()));
    let formats = formats::for_service(&service);
    if formats.is_empty() {
        return unknown_service(&service);
    }
    // Conditions also compare ARNs that are no action's resource, so no format is listed for them.
    let actions = actions?;
    format_problem(&arn, &name, formats)
        .or_else(|| name_problem(&arn, &name))
        .or_else(|| action_problem(&arn, &name, actions))
}

/// A partition or a region that is spelt like none.
fn partition_or_region_problem(arn: &ArnPattern) -> Option<String> {
    let (partition, region) = (arn.outline(arn.partition()), arn.outline(arn.region()));
    if !partition.contains('*') && !partitions().any(|known| known == partition) {
        return Some(format!(
            "names no known partition, but {}; most accounts are in \"aws\"",
            quoted(&partition)
        ));
    }
    let before_number = region.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_numbered = before_number.len() < region.len() && before_number.ends_with(['-', '*']);
    let may_be_region =
        region.is_empty() || is_numbered || region.ends_with('*') || region.ends_with("global");
    (!may_be_region).then(|| {
        format!(
            "has {} where a region such as \"eu-west-1\" belongs; write each field of \
             arn:PARTITION:SERVICE:REGION:ACCOUNT:NAME",
            quoted(arn.region())
        )
    })
}

/// Why an entry of a guardrail's `trust.principals` matches no principal.
pub fn principal_pattern_problem(pattern: &Pattern) -> Option<String> {
    let arn = ArnPattern::new(pattern);
    let (service, name) = (arn.outline(arn.service()), arn.outline(arn.name()));
    let kinds = [
        ("iam", "role/"),
        ("iam", "user/"),
        ("iam", "root"),
        ("sts", "assumed-role/"),
        ("sts", "federated-user/"),
    ];
    let may_be = |(owner, kind)| may_start_with(&service, owner) && may_start_with(&name, kind);
    arn_problem(pattern, None).or_else(|| {
        let is_misplaced = has_text(&arn, arn.region()) || arn.account().is_empty();
        (is_misplaced || !kinds.into_iter().any(may_be)).then(|| {
            "matches no principal; write one like arn:aws:iam::ACCOUNT:role/NAME".to_owned()
        })
    })
}

/// IAM refuses a policy with one of its own ARNs whose resource type is not written out.
pub fn iam_path_problem(pattern: &Pattern) -> Option<String> {
    if !pattern.text.contains(":iam") {
        return None;
    }
    let arn = ArnPattern::new(pattern);
    let is_typed = |format: &Format| format.is_type_of(arn.name());
    let is_odd = arn.service() == "iam"
        && arn.name() != "*"
        && !formats::for_service("iam").iter().any(is_typed);
    is_odd.then(|| {
        "starts its name with no resource type, which IAM may refuse; write \"*\", or start with \
         one such as \"role/\""
            .into()
    })
}

fn unknown_service(service: &str) -> Option<String> {
    if service.contains('*') || !catalogue::starting_with(&format!("{service}:")).is_empty() {
        return None;
    }
    let advice = match nearest(service, formats::services()) {
        Some(known) => format!("did you mean {known:?}?"),
        None => "check its spelling, unless it is new".into(),
    };
    Some(format!("names no known service; {advice}"))
}

fn format_problem(arn: &ArnPattern, name: &str, formats: &[Format]) -> Option<String> {
    let service = arn.service();
    let mut fitting = formats.iter().filter(|f| may_start_with(name, f.head()));
    let Some(first) = fitting.clone().next() else {
        let shared = |format: &&Format| {
            let pairs = format.name.bytes().zip(name.bytes());
            let count = pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
            (count, std::cmp::Reverse(format.name.len()))
        };
        let nearest = formats.iter().max_by_key(shared)?.name;
        return Some(format!(
            "starts its name with no known resource type of {service}, whose names are like \
             {nearest:?}"
        ));
    };
    let (has_region, has_account) = (has_text(arn, arn.region()), has_text(arn, arn.account()));
    let agrees = |format: &Format| {
        let (no_region, no_account) = (format.region.is_empty(), format.account.is_empty());
        let has_too_much = (has_region && no_region) || (has_account && no_account);
        let lacks_region = arn.region().is_empty() && !no_region;
        let lacks_account = arn.account().is_empty() && !no_account;
        // Resources that AWS owns may lack a region or an account that their format has.
        let has_too_little = if CUSTOMER_OWNED_SERVICES.contains(&service) {
            lacks_region || lacks_account
        } else {
            lacks_region && lacks_account
        };
        !has_too_much && !has_too_little
    };
    if fitting.any(agrees) {
        return None;
    }
    let or_empty = |field: &str, word| if field.is_empty() { "" } else { word };
    Some(format!(
        "matches nothing, as such an ARN is written arn:PARTITION:{service}:{}:{}:{}",
        or_empty(first.region, "REGION"),
        or_empty(first.account, "ACCOUNT"),
        first.name
    ))
}

fn name_problem(arn: &ArnPattern, name: &str) -> Option<String> {
    let odd = |name: &str, what: &str| {
        let is_usual = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '*');
        let odd = name.chars().find(|c| !is_usual(c))?;
        Some(format!("matches nothing, as no {what}'s name has {odd:?}"))
    };
    match arn.service() {
        _ if name.is_empty() => Some("matches nothing, as its name is empty".into()),
        "s3" if arn.region().is_empty() && arn.account().is_empty() => {
            // A wildcard may have taken the slash, and all that follows is then an object's key.
            let bucket = name.split(['/', '*']).next().unwrap_or_default();
            if name.starts_with('/') {
                Some("matches nothing, as it names no bucket".into())
            } else {
                odd(bucket, "bucket")
            }
        }
        "sqs" => odd(name, "queue"),
        "sns" => odd(name.split(':').next().unwrap_or_default(), "topic")
            .filter(|_| !name.starts_with("app/") && !name.starts_with("endpoint/")),
        "secretsmanager" if !name.contains('*') => {
            let suffix = name.rsplit_once('-').map_or("", |(_, suffix)| suffix);
            (suffix.len() != SECRET_SUFFIX).then(|| {
                "matches nothing, as AWS adds six characters to a secret's name; end it with -??????"
                    .into()
            })
        }
        _ => None,
    }
}

fn action_problem(arn: &ArnPattern, name: &str, actions: &Actions) -> Option<String> {
    let services = actions.services.as_ref()?;
    let service = arn.service();
    let is_taken_by_others = || {
        let formats = formats::for_service(service).iter();
        let mut users = formats
            .chain(formats::of_any_service())
            .flat_map(Format::users);
        // Some services have actions and no formats, so what those take is not known.
        let is_unlisted = |service: &String| formats::for_service(service).is_empty();
        users.any(|user| services.contains(user)) || services.iter().any(is_unlisted)
    };
    if !services.contains(service) && !is_taken_by_others() {
        return Some(format!(
            "is a resource of {service}, which none of the statement's actions takes"
        ));
    }
    let is_bucket_or_object = service == "s3" && arn.account().is_empty();
    if is_bucket_or_object && actions.only_on_objects && !name.contains(['/', '*']) {
        Some("is a bucket, and the statement's actions take objects; add /* for those".into())
    } else if is_bucket_or_object && actions.only_on_buckets && name.contains('/') {
        Some("names objects, and the statement's actions take a bucket; end it before the /".into())
    } else if service == "kms" && actions.only_on_keys && name.starts_with("alias/") {
        Some(
            "is an alias, and the statement's actions take a key; name the key, or use the \
             condition key kms:ResourceAliases"
                .into(),
        )
    } else if actions.only_on_roles && !may_start_with(name, "role/") {
        Some("is no role, and only a role can be passed".into())
    } else {
        None
    }
}

/// Whether a field is neither empty nor all wildcard.
fn has_text(arn: &ArnPattern, field: &str) -> bool {
    arn.outline(field).contains(|c| c != '*') || TEMPLATES.iter().any(|it| field.contains(it))
}

/// Whether some text that the outline matches starts with `start`.
fn may_start_with(outline: &str, start: &str) -> bool {
    let mut outline = outline.bytes();
    for wanted in start.bytes() {
        match outline.next() {
            Some(b'*') => return true,
            Some(byte) if byte == wanted => {}
            _ => return false,
        }
    }
    true
}
