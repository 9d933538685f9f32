//! ARNs, regions and partitions.

const PARTITIONS: [(&str, &str); 7] = [
    ("cn-", "aws-cn"),
    ("us-gov-", "aws-us-gov"),
    ("eusc-", "aws-eusc"),
    ("us-iso-", "aws-iso"),
    ("us-isob-", "aws-iso-b"),
    ("eu-isoe-", "aws-iso-e"),
    ("us-isof-", "aws-iso-f"),
];

/// The partition that a region belongs to.
pub fn partition_of(region: &str) -> &'static str {
    let found = PARTITIONS
        .iter()
        .find(|(prefix, _)| region.starts_with(prefix));
    found.map_or("aws", |(_, partition)| partition)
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

pub fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub struct Arn<'a> {
    pub partition: &'a str,
    pub account: &'a str,
    service: &'a str,
    resource: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let parts: Vec<_> = text.splitn(6, ':').collect();
        let ["arn", partition, service, _region, account, resource] = parts[..] else {
            return None;
        };
        let whole = [partition, service, resource]
            .iter()
            .all(|part| !part.is_empty());
        whole.then_some(Self {
            partition,
            account,
            service,
            resource,
        })
    }

    pub fn is_role(&self) -> bool {
        self.service == "iam" && is_account(self.account) && self.resource.starts_with("role/")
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

    #[test]
    fn only_a_whole_role_arn_is_a_role() {
        let is_role = |text| Arn::parse(text).is_some_and(|arn| arn.is_role());
        assert!(is_role("arn:aws-cn:iam::111122223333:role/path/portreeve"));
        assert!(!is_role("arn:aws:iam::111122223333:user/portreeve"));
        assert!(!is_role("arn:aws:iam:::role/portreeve"));
        assert!(!is_role("portreeve"));
    }
}
