//! Why Portreeve cannot call AWS, or cannot keep its CredentialsRequest.

/// A problem that is shown in `/readyz` and in a condition of the `AwsConfig`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct NotReady {
    pub reason: Reason,
    /// The cause, followed by what to do about it.
    pub message: String,
}

impl NotReady {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self {
            reason,
            message: message.to_string(),
        }
    }

    pub fn starting(message: impl ToString) -> Self {
        Self::new(Reason::Starting, message)
    }

    pub fn is_starting(&self) -> bool {
        self.reason == Reason::Starting
    }
}

/// The `reason` of a condition that is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// This normally passes in a moment, so it is not logged as a warning.
    Starting,
    InvalidConfig,
    InvalidSecret,
    NoRegion,
    NoCredentials,
    CredentialsRefused,
    AwsUnreachable,
    // The rest are about the CredentialsRequest.
    NoOperator,
    Deleting,
    WriteFailed,
    OperatorFailed,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "Starting",
            Self::InvalidConfig => "InvalidConfig",
            Self::InvalidSecret => "InvalidSecret",
            Self::NoRegion => "NoRegion",
            Self::NoCredentials => "NoCredentials",
            Self::CredentialsRefused => "CredentialsRefused",
            Self::AwsUnreachable => "AwsUnreachable",
            Self::NoOperator => "NoOperator",
            Self::Deleting => "Deleting",
            Self::WriteFailed => "WriteFailed",
            Self::OperatorFailed => "OperatorFailed",
        }
    }
}
