//! CEL's types, as cel-go infers them, and those of the variables that a condition may read.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Known only when the expression runs.
    Dyn,
    /// Left for its first use to settle, like the elements of `[]`.
    Open,
    /// A function's type parameter, `A` or `B`.
    Parameter(usize),
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Duration,
    Timestamp,
    /// What `type(x)` gives.
    Typeof,
    /// A value with methods but no fields.
    Opaque(&'static str),
    Record(Record),
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Optional(Box<Type>),
}

impl Type {
    pub fn list(self) -> Self {
        Self::List(self.into())
    }

    pub fn optional(self) -> Self {
        Self::Optional(self.into())
    }

    pub fn map_to(self, value: Self) -> Self {
        Self::Map(self.into(), value.into())
    }

    /// The type that holds both, if CEL has one.
    pub fn join(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Open, settled) | (settled, Self::Open) => settled.clone(),
            (Self::Dyn, _) | (_, Self::Dyn) => Self::Dyn,
            (Self::List(a), Self::List(b)) => a.join(b)?.list(),
            (Self::Optional(a), Self::Optional(b)) => a.join(b)?.optional(),
            (Self::Map(key, a), Self::Map(other, b)) => key.join(other)?.map_to(a.join(b)?),
            _ => return (self == other).then(|| self.clone()),
        })
    }

    pub fn holds(&self, part: &Self) -> bool {
        match self {
            Self::List(inner) | Self::Optional(inner) => inner.holds(part),
            Self::Map(key, value) => key.holds(part) || value.holds(part),
            _ => self == part,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::List(inner) | Self::Optional(inner) | Self::Map(_, inner) => 1 + inner.depth(),
            _ => 0,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dyn | Self::Open => "dyn",
            Self::Parameter(0) => "A",
            Self::Parameter(_) => "B",
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Duration => "duration",
            Self::Timestamp => "timestamp",
            Self::Typeof => "type",
            Self::Opaque(name) => name,
            Self::Record(record) => return write!(f, "{record:?}"),
            Self::List(inner) => return write!(f, "list({inner})"),
            Self::Optional(inner) => return write!(f, "optional({inner})"),
            Self::Map(key, value) => return write!(f, "map({key}, {value})"),
        })
    }
}

/// The types that Kubernetes declares field by field, and Kyverno borrows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    AdmissionRequest,
    GroupVersionKind,
    GroupVersionResource,
    UserInfo,
    Namespace,
    NamespaceMetadata,
    NamespaceSpec,
    NamespaceStatus,
    NamespaceCondition,
}

impl Record {
    pub fn fields(self) -> impl Iterator<Item = (&'static str, Type)> {
        use Type::{Bool, Dyn, Int, Record, String, Timestamp};
        let groups = match self {
            Self::AdmissionRequest => vec![
                ("name namespace operation", String),
                ("subResource requestSubResource", String),
                ("kind requestKind", Record(Self::GroupVersionKind)),
                ("resource", Record(Self::GroupVersionResource)),
                ("requestResource", Record(Self::GroupVersionResource)),
                ("userInfo", Record(Self::UserInfo)),
                ("dryRun", Bool),
                ("options", Dyn),
            ],
            Self::GroupVersionKind => vec![("group version kind", String)],
            Self::GroupVersionResource => vec![("group version resource", String)],
            Self::UserInfo => vec![
                ("username uid", String),
                ("groups", String.list()),
                ("extra", String.map_to(String.list())),
            ],
            Self::Namespace => vec![
                ("metadata", Record(Self::NamespaceMetadata)),
                ("spec", Record(Self::NamespaceSpec)),
                ("status", Record(Self::NamespaceStatus)),
            ],
            Self::NamespaceMetadata => vec![
                ("name generateName namespace UID resourceVersion", String),
                ("labels annotations", String.map_to(String)),
                ("creationTimestamp deletionTimestamp", Timestamp),
                ("generation deletionGracePeriodSeconds", Int),
                ("finalizers", String.list()),
            ],
            Self::NamespaceSpec => vec![("finalizers", String.list())],
            Self::NamespaceStatus => vec![
                ("phase", String),
                ("conditions", Record(Self::NamespaceCondition).list()),
            ],
            Self::NamespaceCondition => vec![
                ("type status reason message", String),
                ("lastTransitionTime", Timestamp),
            ],
        };
        groups
            .into_iter()
            .flat_map(|(names, ty)| names.split(' ').map(move |name| (name, ty.clone())))
    }
}

pub const VARIABLES: [(&str, Type); 4] = [
    ("object", Type::Dyn),
    ("oldObject", Type::Dyn),
    ("request", Type::Record(Record::AdmissionRequest)),
    ("namespaceObject", Type::Record(Record::Namespace)),
];

pub const TYPE_NAMES: [&str; 8] = [
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];
