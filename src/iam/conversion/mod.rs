use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
pub fn with_v1beta1(crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd
}
pub fn convert(_object: Value, _api_version: &str) -> Result<Value, String> {
    Err("not built yet".into())
}
