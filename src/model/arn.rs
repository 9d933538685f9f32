//! ARNs, regions and partitions.

/// The partition, how its regions begin, and the region of its IAM. The last takes all others.
const PARTITIONS: [(&str, &str, &str); 8] = [
    ("aws-cn", "cn-", "cn-north-1"),
    ("aws-us-gov", "us-gov-", "us-gov-west-1"),
    ("aws-eusc", "eusc-", "eusc-de-east-1"),
    ("aws-iso", "us-iso-", "us-iso-east-1"),
    ("aws-iso-b", "us-isob-", "us-isob-east-1"),
    ("aws-iso-e", "eu-isoe-", "eu-isoe-west-1"),
    ("aws-iso-f", "us-isof-", "us-isof-south-1"),
    ("aws", "", "us-east-1"),
];

/// Stands for an account that is not known, in an ARN.
pub const NO_ACCOUNT: &str = "000000000000";

pub fn partitions() -> impl Iterator<Item = &'static str> {
    PARTITIONS.into_iter().map(|(partition, ..)| partition)
}

/// The partition that a region belongs to.
pub fn partition_of(region: &str) -> &'static str {
    entry_of(region).0
}

/// A partition has one IAM, which takes only requests that are signed for its own region.
pub fn iam_region_of(region: &str) -> &'static str {
    entry_of(region).2
}

fn entry_of(region: &str) -> (&'static str, &'static str, &'static str) {
    let [others @ .., commercial] = PARTITIONS;
    let found = others
        .into_iter()
        .find(|(_, prefix, _)| region.starts_with(prefix));
    found.unwrap_or(commercial)
}

/// A caller's ARN without the name of its session, which is new at each refresh of credentials.
pub fn without_session(caller: &str) -> &str {
    let is_session =
        Arn::parse(caller).is_some_and(|arn| arn.resource.starts_with("assumed-role/"));
    match caller.rsplit_once('/') {
        Some((role, _)) if is_session => role,
        _ => caller,
    }
}

/// Whether the text has a region's form. The SDK makes it part of a host name.
pub fn is_region(text: &str) -> bool {
    let word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    text.len() <= 63 && text.contains('-') && text.split('-').all(word)
}

pub fn is_account_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// An ARN split at its first five colons. Wildcards in it are plain text here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    /// `None` unless it has all six fields, with text in the partition, service and resource.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.strip_prefix("arn:")?.splitn(5, ':');
        let mut next = || fields.next();
        let [partition, service, region, account, resource] =
            [next()?, next()?, next()?, next()?, next()?];
        let whole = [partition, service, resource]
            .iter()
            .all(|part| !part.is_empty());
        whole.then_some(Self {
            partition,
            service,
            region,
            account,
            resource,
        })
    }

    /// For a policy's pattern, in which a field that is left out stands for any.
    pub fn parse_pattern(text: &'a str) -> Self {
        let mut fields = text.splitn(6, ':').skip(1);
        let mut next = || fields.next().unwrap_or("*");
        Self {
            partition: next(),
            service: next(),
            region: next(),
            account: next(),
            resource: next(),
        }
    }

    pub fn is_role(&self) -> bool {
        self.service == "iam" && is_account_id(self.account) && self.resource.starts_with("role/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_names_its_partition() {
        for (region, partition) in [
            ("us-east-1", "aws"),
            ("eu-west-1", "aws"),
            ("cn-northwest-1", "aws-cn"),
            ("us-gov-east-1", "aws-us-gov"),
            ("eusc-de-east-1", "aws-eusc"),
            ("us-iso-west-1", "aws-iso"),
            ("us-isob-east-1", "aws-iso-b"),
            ("eu-isoe-west-1", "aws-iso-e"),
            ("us-isof-south-1", "aws-iso-f"),
        ] {
            assert!(is_region(region));
            assert_eq!(partition_of(region), partition);
        }
    }

    #[tokio::test]
    async fn iam_is_signed_for_the_region_that_the_sdk_uses_with_no_custom_endpoint() {
        use aws_sdk_iam::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};

        let others = [
            "eu-west-1",
            "cn-northwest-1",
            "us-gov-east-1",
            "us-iso-west-1",
        ];
        for region in PARTITIONS.map(|(_, _, own)| own).into_iter().chain(others) {
            let params = Params::builder().region(region).build().unwrap();
            let endpoint = DefaultResolver::new().resolve_endpoint(&params).await;
            let endpoint = format!("{:?}", endpoint.unwrap());
            let expected = format!("{:?}", iam_region_of(region));
            assert!(endpoint.contains(&expected), "{expected} in {endpoint}");
        }
    }

    #[test]
    fn sessions_of_one_role_are_one_caller_and_users_are_not() {
        let same = |[a, b]: [&str; 2]| {
            let [a, b] = [a, b].map(|name| format!("arn:aws:sts::111122223333:{name}"));
            without_session(&a) == without_session(&b)
        };
        assert!(same(["assumed-role/a/web-identity-1", "assumed-role/a/2"]));
        assert!(!same(["assumed-role/a/1", "assumed-role/b/1"]));
        assert!(!same(["user/a", "user/b"]));
    }

    #[test]
    fn only_a_whole_role_arn_is_a_role() {
        let is_role = |text| Arn::parse(text).is_some_and(|arn| arn.is_role());
        assert!(is_role("arn:aws-cn:iam::111122223333:role/path/portreeve"));
        assert!(!is_role("arn:aws:iam::111122223333:user/portreeve"));
        assert!(!is_role("arn:aws:iam:::role/portreeve"));
        assert!(!is_role("portreeve"));
    }
}
