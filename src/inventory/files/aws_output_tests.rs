use std::fs;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::model::AwsInventory;

const HOME: &str = "111122223333";
const AWAY: &str = "444455556666";

fn allow(action: &str) -> Value {
    let statement = json!({"Effect": "Allow", "Action": action, "Resource": "arn:aws:s3:::a%20+é"});
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

fn role(account: &str, name: &str) -> Value {
    json!({
        "Arn": format!("arn:aws:iam::{account}:role/teams/{name}"),
        "AssumeRolePolicyDocument": allow("sts:AssumeRole"),
        "RolePolicyList": [{"PolicyName": "own", "PolicyDocument": allow("s3:GetObject")}],
        "AttachedManagedPolicies": [{"PolicyArn": format!("arn:aws:iam::{account}:policy/p")}],
        "PermissionsBoundary": {"PermissionsBoundaryArn": "arn:aws:iam::aws:policy/b"},
        "Tags": [{"Key": "team", "Value": "012"}],
    })
}

fn policy(account: &str, action: &str) -> Value {
    json!({"Arn": format!("arn:aws:iam::{account}:policy/p"), "PolicyVersionList": [
        {"IsDefaultVersion": false, "Document": allow("*")},
        {"IsDefaultVersion": true, "Document": allow(action)},
    ]})
}

fn details(account: &str, name: &str) -> Value {
    json!({"RoleDetailList": [role(account, name)], "Policies": [policy(account, "s3:PutObject")]})
}

fn association() -> Value {
    json!({"association": {
        "clusterName": "prod", "namespace": "shop", "serviceAccount": "api", "associationId": "a-1",
        "roleArn": format!("arn:aws:iam::{HOME}:role/api"), "targetRoleArn": "", "policy": "",
    }})
}

/// Saves the files as `0.json`, `1.json` and so on.
fn from_bytes(files: &[Vec<u8>], reads_aws: bool) -> Result<AwsInventory, String> {
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.json")), bytes).unwrap();
    }
    let limit = MemoryLimit::new(DEFAULT_MEMORY_MIB);
    let inputs = super::objects::gather(
        &[folder.path().to_owned()],
        &limit,
        Reading {
            reads_aws,
            packing: None,
        },
    );
    let prefix = format!("{}/", folder.path().display());
    match inputs.errors.first() {
        Some(error) => Err(error.to_string().replace(&prefix, "")),
        None => Ok(inputs.aws_output.into_inventory()),
    }
}

fn read(documents: &[Value]) -> Result<AwsInventory, String> {
    let files = documents.iter().map(|it| format!("{it:#}").into_bytes());
    from_bytes(&files.collect::<Vec<_>>(), true)
}

#[test]
fn a_role_has_its_parts_and_a_policy_its_default_version() {
    let aws = read(&[details(HOME, "api")]).unwrap();
    let role = &aws.roles[&format!("arn:aws:iam::{HOME}:role/teams/api")];
    assert_eq!(role.name, "api");
    assert_eq!(role.trust, Some(allow("sts:AssumeRole").to_string()));
    assert_eq!(
        role.inline_policies["own"],
        allow("s3:GetObject").to_string()
    );
    assert_eq!(role.boundary.as_deref(), Some("arn:aws:iam::aws:policy/b"));
    assert_eq!(role.tags["team"], "012");
    let attached = &aws.policies[&role.attached_policies[0]];
    assert_eq!(*attached, allow("s3:PutObject").to_string());
    assert!(aws.accounts[HOME].has_every_role && aws.accounts[HOME].scps.is_none());
    assert_eq!(aws.unseen, [""; 0]);
}

#[test]
fn every_way_of_saving_the_output_gives_the_same_inventory() {
    let clean = details(HOME, "api");
    let (json, yaml) = (
        format!("{clean:#}"),
        serde_saphyr::to_string(&clean).unwrap(),
    );
    let with_trust = |text: String| {
        let mut details = clean.clone();
        details["RoleDetailList"][0]["AssumeRolePolicyDocument"] = text.into();
        details.to_string().into_bytes()
    };
    let trust = format!("{:#}", allow("sts:AssumeRole"));
    let utf16 = format!("\u{feff}{json}");
    for bytes in [
        format!("\u{feff}{}", json.replace('\n', "\r\n")).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        yaml.replace('\n', "\r\n").into_bytes(),
        serde_saphyr::to_string(&[&clean]).unwrap().into_bytes(),
        format!("{json}\n{json}").into_bytes(),
        with_trust(utf8_percent_encode(&trust, NON_ALPHANUMERIC).to_string()),
        with_trust(trust),
    ] {
        assert_eq!(
            from_bytes(&[bytes], true),
            read(std::slice::from_ref(&clean))
        );
    }
}

#[test]
fn pages_and_accounts_join_and_a_truncated_account_is_not_whole() {
    for (key, value) in [
        ("IsTruncated", json!(true)),
        ("NextToken", json!("t")),
        ("Marker", json!("m")),
    ] {
        let mut first = details(HOME, "a");
        first[key] = value;
        let aws = read(&[first, details(HOME, "b"), details(AWAY, "c")]).unwrap();
        assert_eq!((aws.roles.len(), aws.policies.len()), (3, 2));
        assert!(!aws.accounts[HOME].has_every_role && aws.accounts[AWAY].has_every_role);
        assert_eq!(aws.unseen.len(), 1);
        assert!(aws.unseen[0].contains("0.json:1 is one page") && aws.unseen[0].contains(HOME));
    }
}

#[test]
fn output_without_roles_is_named_unless_another_file_has_them() {
    let policies = json!({"RoleDetailList": [], "Policies": [policy(HOME, "s3:PutObject")]});
    let aws = read(std::slice::from_ref(&policies)).unwrap();
    assert!(!aws.accounts[HOME].has_every_role && aws.unseen[0].contains("has no roles"));
    let empty = read(&[json!({"RoleDetailList": []})]).unwrap();
    assert!(empty.unseen[0].contains("has no roles"));

    let roles = json!({"RoleDetailList": [role(HOME, "api")], "Policies": []});
    let managed = json!({"Policies": [policy("aws", "*")]});
    let aws = read(&[policies, roles, managed]).unwrap();
    assert!(aws.accounts[HOME].has_every_role && aws.unseen.is_empty());
}

#[test]
fn copies_that_differ_are_refused_with_both_places() {
    let cluster = |name| json!({"cluster": {"name": name, "arn": "arn:aws:eks:r:1:cluster/a"}});
    for (first, pointer, noun) in [
        (details(HOME, "a"), "/RoleDetailList/0/Tags/0/Value", "role"),
        (
            details(HOME, "a"),
            "/Policies/0/PolicyVersionList/1/Document/Version",
            "policy",
        ),
        (association(), "/association/policy", "association"),
        (cluster("a"), "/cluster/name", "cluster"),
    ] {
        let mut second = first.clone();
        *second.pointer_mut(pointer).unwrap() = "other".into();
        let error = read(&[first, second]).unwrap_err();
        assert!(error.starts_with("1.json:") && error.contains(" at 0.json:"));
        assert!(error.contains(&format!(" {noun} ")), "{error}");
    }
}

#[test]
fn a_malformed_field_is_named_with_its_line() {
    for (pointer, field) in [
        ("/RoleDetailList", "RoleDetailList"),
        ("/RoleDetailList/0/Arn", "RoleDetailList[0].Arn"),
        (
            "/RoleDetailList/0/RolePolicyList/0/PolicyDocument",
            "RoleDetailList[0].RolePolicyList[0].PolicyDocument",
        ),
        (
            "/Policies/0/PolicyVersionList",
            "Policies[0].PolicyVersionList",
        ),
        ("/association/roleArn", "association.roleArn"),
    ] {
        let mut documents = [details(HOME, "api"), association()].into_iter();
        let mut document = documents.find(|it| it.pointer(pointer).is_some()).unwrap();
        *document.pointer_mut(pointer).unwrap() = "broken".into();
        let text = format!("{document:#}");
        let line = 1 + text.lines().position(|it| it.contains("broken")).unwrap();
        let error = read(&[document]).unwrap_err();
        let expected = format!("0.json:{line}: {field}: ");
        assert!(error.starts_with(&expected), "{error}");
    }
}

#[test]
fn eks_gives_the_cluster_its_associations_and_its_own_nodes_roles() {
    let cluster = json!({"cluster": {
        "name": "prod", "arn": format!("arn:aws:eks:eu-west-1:{HOME}:cluster/prod"),
        "identity": {"oidc": {"issuer": "https://issuer"}}, "computeConfig": {"nodeRoleArn": "auto"},
    }});
    let nodegroup = |cluster, role| json!({"nodegroup": {"nodegroupName": "n", "clusterName": cluster, "nodeRole": role}});
    let (own, other) = (nodegroup("prod", "nodes"), nodegroup("test", "other"));
    let aws = read(&[cluster, own, other, association(), association()]).unwrap();
    assert_eq!(aws.cluster.unwrap().oidc_issuer.unwrap(), "https://issuer");
    assert_eq!(aws.node_roles, ["auto", "nodes"]);
    assert_eq!(aws.associations.len(), 1);
    let association = &aws.associations[0];
    assert!(association.target_role_arn.is_none() && association.policy.is_none());
}

#[test]
fn a_list_of_associations_needs_each_to_be_described() {
    let list = json!({"associations": [{"associationId": "a-1", "clusterName": "prod"}]});
    let error = read(std::slice::from_ref(&list)).unwrap_err();
    assert!(error.contains("has no roles") && error.contains("describe-pod-identity-association"));
    assert_eq!(read(&[list, association()]).unwrap().associations.len(), 1);
}

#[test]
fn other_documents_are_not_taken_for_output_and_check_takes_none() {
    let values = json!({"cluster": {"name": "prod"}, "Policies": ["a"], "association": {"on": 1}});
    let output = details(HOME, "api").to_string().into_bytes();
    for error in [read(&[values]), from_bytes(&[output], false)] {
        assert!(error.unwrap_err().contains("found no Kubernetes object"));
    }
}

#[test]
fn a_terraform_state_or_binary_plan_is_refused_with_the_command_that_gives_a_plan() {
    let state = json!({"terraform_version": "1.9.0", "lineage": "a", "resources": []});
    let shown = json!({"format_version": "1.0", "terraform_version": "1.9.0", "values": {}});
    let binary = from_bytes(&[b"PK\x03\x04\xff".to_vec()], true);
    for error in [read(&[state]), read(&[shown]), binary] {
        assert!(error.unwrap_err().contains("`terraform show -json PLAN`"));
    }
    let other = read(&[json!({"values": {}})]);
    assert!(!other.unwrap_err().contains("terraform"));
}

#[test]
fn a_key_repeated_in_a_policy_and_an_oversized_policy_are_refused() {
    let text = details(HOME, "api").to_string();
    let long = format!(r#""Sid":"{}","Effect""#, "a".repeat(1 << 20));
    for (new, cause) in [
        (r#""Effect":"Deny","Effect""#, "duplicate key"),
        (&long, "longer than the limit of 1 MiB"),
    ] {
        let text = text.replacen(r#""Effect""#, new, 1);
        let error = from_bytes(&[text.into_bytes()], true).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_account_in_json_fits_where_its_values_would_not() {
    let roles: Vec<_> = (0..300).map(|it| role(HOME, &it.to_string())).collect();
    let text = json!({"RoleDetailList": roles}).to_string();
    let errors = |reads_aws| {
        Contents::parse(
            "a",
            &text,
            &MemoryLimit::new(1),
            Reading {
                reads_aws,
                packing: None,
            },
        )
        .errors
    };
    assert_eq!((errors(true).len(), errors(false).len()), (0, 1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn edited_output_keeps_the_fuzz_targets_invariants(
        edits in prop::collection::vec((any::<Index>(), any::<Index>()), 0..3),
    ) {
        let seed = include_str!("../../../fuzz/seeds/aws_output/account.json");
        let mut pieces: Vec<_> = seed.split('"').collect();
        for (to, from) in edits {
            let (to, from) = (to.index(pieces.len()), from.index(pieces.len()));
            pieces[to] = pieces[from];
        }
        fuzz::exercise(&pieces.join("\""));
    }
}
