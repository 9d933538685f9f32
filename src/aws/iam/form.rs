//! Writes a space in a request as `+`, as AWS's own command line does.
//!
//! IAM takes `+` and the SDK's `%20` alike. moto checks a signature against the `+` spelling, so
//! without this Portreeve's permissions could not be tried on it.

use aws_sdk_iam::{
    config::{
        ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeTransmitInterceptorContextMut,
    },
    error::BoxError,
};

#[derive(Debug)]
pub struct SpacesAsPlus;

impl Intercept for SpacesAsPlus {
    fn name(&self) -> &'static str {
        "SpacesAsPlus"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let request = context.request_mut();
        let form = request
            .body()
            .bytes()
            .ok_or("the request's form is not in memory")?;
        let form = str::from_utf8(form)?.replace("%20", "+");
        request
            .headers_mut()
            .insert("content-length", form.len().to_string());
        *request.body_mut() = form.into();
        Ok(())
    }
}
