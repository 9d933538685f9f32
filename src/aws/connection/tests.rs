use serde_json::json;

use super::*;

fn inputs(variables: &[(&str, &str)]) -> ConnectionInputs {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map(|v| v.1.into())
    };
    ConnectionInputs {
        environment: Environment::read(lookup),
        may_request: true,
        ..ConnectionInputs::for_command(Environment::default(), Arc::default())
    }
}

fn openshift(variables: &[(&str, &str)]) -> ConnectionInputs {
    let aws = json!({
        "region": "us-gov-west-1",
        "serviceEndpoints": [{"name": "sts", "url": "https://sts.example.com"}],
    });
    let infrastructure = json!({"status": {"platformStatus": {"type": "AWS", "aws": aws}}});
    ConnectionInputs {
        platform: Some(Platform::read(&infrastructure)),
        ..inputs(variables)
    }
}

fn from_secret() -> SecretCredentials {
    SecretCredentials::WebIdentity {
        role_arn: "role".into(),
        token_file: "token".into(),
    }
}

#[test]
fn the_region_comes_from_the_environment_then_the_config_then_openshift() {
    let config = AwsConfigSpec {
        region: Some("eu-west-1".into()),
        ..AwsConfigSpec::default()
    };
    let mut inputs = ConnectionInputs {
        config: Ok(config.into()),
        fallback_region: Some("us-west-2".into()),
        ..openshift(&[("AWS_REGION", ""), ("AWS_DEFAULT_REGION", "cn-north-1")])
    };
    let region = |inputs: &ConnectionInputs| {
        inputs
            .region()
            .map(|it| format!("{} {}", it.source, it.name))
    };
    assert_eq!(region(&inputs).unwrap(), "Environment cn-north-1");
    inputs.environment.region = None;
    assert_eq!(region(&inputs).unwrap(), "AwsConfig eu-west-1");
    inputs.config = Err(ConfigError::Unreadable("unreadable".into()));
    assert_eq!(region(&inputs).unwrap_err().reason, Reason::InvalidConfig);
    inputs.config = Ok(Arc::default());
    assert_eq!(region(&inputs).unwrap(), "Infrastructure us-gov-west-1");
    inputs.platform = Some(Platform::read(
        &json!({"status": {"platformStatus": {"type": "AWS"}}}),
    ));
    assert_eq!(region(&inputs).unwrap(), "IamManager us-west-2");
    inputs.fallback_region = None;
    assert!(
        region(&inputs)
            .unwrap_err()
            .message
            .contains("set spec.region")
    );
    inputs.fallback_region = Some("evil.example.com/".into());
    assert!(
        region(&inputs)
            .unwrap_err()
            .message
            .contains("is not a region")
    );
}

#[test]
fn variables_win_over_the_secret_and_need_no_request() {
    for (variable, source) in [
        ("AWS_ACCESS_KEY_ID", "Environment"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "WebIdentity"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "Container"),
    ] {
        let inputs = ConnectionInputs {
            secret: Some(Ok(from_secret())),
            ..openshift(&[(variable, "set")])
        };
        assert_eq!(inputs.credentials().unwrap().name(), source);
        assert!(!inputs.manages_request());
    }
}

#[test]
fn the_secret_is_used_with_the_clusters_own_endpoints() {
    let config = ConnectionInputs {
        secret: Some(Ok(from_secret())),
        ..openshift(&[])
    }
    .resolve()
    .unwrap();
    assert_eq!(config.credentials, CredentialSource::Secret(from_secret()));
    assert_eq!(
        config.endpoints,
        Endpoints {
            iam: None,
            sts: Some("https://sts.example.com".into())
        }
    );
}

#[test]
fn the_nodes_role_is_used_only_off_openshift_and_never_in_place_of_a_faulty_secret() {
    assert_eq!(
        inputs(&[]).credentials(),
        Ok(CredentialSource::DefaultChain)
    );
    let faulty = ConnectionInputs {
        secret: Some(Err(SecretError::NoCredentials)),
        ..inputs(&[])
    };
    assert_eq!(
        faulty.credentials().unwrap_err().reason,
        Reason::InvalidSecret
    );
    let without_status = ConnectionInputs {
        platform: Some(Platform::read(&json!({}))),
        ..inputs(&[])
    };
    assert!(
        without_status
            .credentials()
            .unwrap_err()
            .message
            .contains("does not say AWS")
    );
    assert!(!without_status.manages_request());
}

#[test]
fn a_wait_for_the_secret_gives_advice_for_each_mode() {
    let failed = Some("InsufficientCloudCreds: too weak".into());
    for (inputs, advice) in [
        (openshift(&[]), "has yet to serve"),
        (
            ConnectionInputs {
                request_failure: failed,
                ..openshift(&[])
            },
            "reports InsufficientCloudCreds",
        ),
        (
            ConnectionInputs {
                mode: Mode::Manual,
                ..openshift(&[])
            },
            "Manual; create it",
        ),
        (
            ConnectionInputs {
                mode: Mode::Sts,
                ..openshift(&[])
            },
            "ROLEARN",
        ),
        (
            ConnectionInputs {
                mode: Mode::Sts,
                ..openshift(&[("ROLEARN", "arn")])
            },
            "has yet to serve",
        ),
        (
            ConnectionInputs {
                may_request: false,
                ..openshift(&[])
            },
            "feature is off",
        ),
    ] {
        let problem = inputs.credentials().unwrap_err();
        assert!(problem.message.contains(advice), "{problem}");
    }
}
