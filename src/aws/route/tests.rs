use serde_json::json;

use super::*;

fn facts(variables: &[(&str, &str)]) -> Facts {
    let lookup = |name: &str| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map(|v| v.1.into())
    };
    Facts {
        environment: Environment::read(lookup),
        may_request: true,
        ..Facts::of_command(Environment::default(), Arc::default())
    }
}

fn openshift(variables: &[(&str, &str)]) -> Facts {
    let aws = json!({
        "region": "us-gov-west-1",
        "serviceEndpoints": [{"name": "sts", "url": "https://sts.example.com"}],
    });
    let infrastructure = json!({"status": {"platformStatus": {"type": "AWS", "aws": aws}}});
    Facts {
        platform: Some(Platform::read(&infrastructure)),
        ..facts(variables)
    }
}

fn provided() -> Provided {
    Provided::WebIdentity {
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
    let mut facts = Facts {
        config: Ok(config.into()),
        fallback_region: Some("us-west-2".into()),
        ..openshift(&[("AWS_REGION", ""), ("AWS_DEFAULT_REGION", "cn-north-1")])
    };
    let region = |facts: &Facts| {
        facts
            .region()
            .map(|it| format!("{} {}", it.source, it.name))
    };
    assert_eq!(region(&facts).unwrap(), "Environment cn-north-1");
    facts.environment.region = None;
    assert_eq!(region(&facts).unwrap(), "AwsConfig eu-west-1");
    facts.config = Err("unreadable".into());
    assert_eq!(region(&facts).unwrap_err().reason, "InvalidConfig");
    facts.config = Ok(Arc::default());
    assert_eq!(region(&facts).unwrap(), "Infrastructure us-gov-west-1");
    facts.platform = Some(Platform::read(
        &json!({"status": {"platformStatus": {"type": "AWS"}}}),
    ));
    assert_eq!(region(&facts).unwrap(), "IamManager us-west-2");
    facts.fallback_region = None;
    assert!(
        region(&facts)
            .unwrap_err()
            .message
            .contains("set spec.region")
    );
    facts.fallback_region = Some("evil.example.com/".into());
    assert!(
        region(&facts)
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
        let facts = Facts {
            secret: Some(Ok(provided())),
            ..openshift(&[(variable, "set")])
        };
        assert_eq!(facts.credentials().unwrap().name(), source);
        assert!(!facts.requests());
    }
}

#[test]
fn the_secret_is_used_with_the_clusters_own_endpoints() {
    let route = Facts {
        secret: Some(Ok(provided())),
        ..openshift(&[])
    }
    .route()
    .unwrap();
    assert_eq!(route.credentials, CredentialSource::Secret(provided()));
    assert_eq!(
        route.endpoints,
        Endpoints {
            iam: None,
            sts: Some("https://sts.example.com".into())
        }
    );
}

#[test]
fn the_nodes_role_is_used_only_off_openshift_and_never_in_place_of_a_faulty_secret() {
    assert_eq!(facts(&[]).credentials(), Ok(CredentialSource::DefaultChain));
    let faulty = Facts {
        secret: Some(Err("empty".into())),
        ..facts(&[])
    };
    assert_eq!(faulty.credentials().unwrap_err().reason, "InvalidSecret");
    let without_status = Facts {
        platform: Some(Platform::read(&json!({}))),
        ..facts(&[])
    };
    assert!(
        without_status
            .credentials()
            .unwrap_err()
            .message
            .contains("does not say AWS")
    );
    assert!(!without_status.requests());
}

#[test]
fn a_wait_for_the_secret_names_the_way_out_of_each_mode() {
    let failed = Some("InsufficientCloudCreds: too weak".into());
    for (facts, way_out) in [
        (openshift(&[]), "has yet to serve"),
        (
            Facts {
                request_failure: failed,
                ..openshift(&[])
            },
            "reports InsufficientCloudCreds",
        ),
        (
            Facts {
                mode: Mode::Manual,
                ..openshift(&[])
            },
            "Manual; create it",
        ),
        (
            Facts {
                mode: Mode::Sts,
                ..openshift(&[])
            },
            "ROLEARN",
        ),
        (
            Facts {
                mode: Mode::Sts,
                ..openshift(&[("ROLEARN", "arn")])
            },
            "has yet to serve",
        ),
        (
            Facts {
                may_request: false,
                ..openshift(&[])
            },
            "feature is off",
        ),
    ] {
        let wait = facts.credentials().unwrap_err();
        assert!(wait.message.contains(way_out), "{wait}");
    }
}
