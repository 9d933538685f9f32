use super::*;

const ROLE: &str = "arn:aws:iam::111122223333:role/portreeve";

fn request(mode: Mode, sts_role: Option<&str>, additional: Value) -> Result<Request, RequestError> {
    Request::new(&RequestParams {
        namespace: "platform",
        scope: &Scope {
            role_name_globs: vec!["k8s-*".into()],
            ..Scope::default()
        },
        additional: &serde_json::from_value::<Vec<_>>(additional).unwrap(),
        account: Account {
            partition: "aws",
            id: Some("111122223333"),
        },
        mode,
        sts_role,
    })
}

/// The CRD checks nothing inside `providerSpec`.
#[test]
fn the_provider_spec_has_the_shape_that_the_operator_decodes() {
    let decrypt = json!({"effect": "Allow", "action": ["kms:Decrypt"], "resource": "*"});
    let spec = request(Mode::Mint, None, json!([decrypt])).unwrap().spec;
    assert_eq!(
        spec["secretRef"],
        json!({"name": "portreeve-aws", "namespace": "platform"})
    );
    assert_eq!(spec.get("cloudTokenPath"), None);
    let provider = &spec["providerSpec"];
    assert_eq!(provider["apiVersion"], "cloudcredential.openshift.io/v1");
    assert_eq!(provider["kind"], "AWSProviderSpec");
    let entries = provider["statementEntries"].as_array().unwrap();
    let create = json!({
        "effect": "Allow",
        "action": ["iam:CreateRole"],
        "resource": "arn:aws:iam::111122223333:role/k8s-*",
        "policyCondition": {"StringEquals": {"aws:RequestTag/managedBy": "iam-manager"}},
    });
    assert!(entries.contains(&create), "{entries:#?}");
    assert_eq!(entries.last(), Some(&decrypt));
}

#[test]
fn with_sts_it_names_the_role_and_the_token() {
    let request = request(Mode::Sts, Some(ROLE), json!([])).unwrap();
    assert_eq!(request.spec["providerSpec"]["stsIAMRoleARN"], ROLE);
    assert_eq!(
        request.spec["cloudTokenPath"],
        "/var/run/secrets/openshift/serviceaccount/token"
    );
    assert!(request.caveat.unwrap().contains("until an administrator"));
}

#[test]
fn what_the_operator_could_not_serve_is_not_asked_for() {
    let entry = |action| json!({"effect": "Allow", "action": [action], "resource": "*"});
    let error = |mode, role, additional| request(mode, role, additional).unwrap_err().to_string();
    assert!(error(Mode::Sts, Some("portreeve"), json!([])).contains("ROLEARN is not"));
    assert!(error(Mode::Mint, None, json!([entry("x")])).contains("[0].action[0]"));
    let many = json!(vec![entry("kms:Decrypt"); 30]);
    assert!(error(Mode::Automatic, None, many.clone()).contains("room for 1848"));
    assert!(request(Mode::Sts, None, many).is_ok());
}

#[test]
fn a_stored_request_gives_its_account_and_the_operators_complaint() {
    let mut object = request(Mode::Mint, None, json!([])).unwrap().object();
    object["status"] = json!({"conditions": [
        {"type": "CredentialsProvisionFailure", "status": "False", "message": "all is well"},
        {"type": "InsufficientCloudCreds", "status": "True", "message": "too weak"},
    ]});
    let stored = StoredRequest::read(&object);
    assert_eq!(stored.account(), Some("111122223333"));
    assert_eq!(
        stored.failure.as_deref(),
        Some("InsufficientCloudCreds: too weak")
    );
}
