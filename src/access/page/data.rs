//! All that the page shows. What many workloads share is there once. `data.js` has the same types.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    search::Search,
    table::{Shared, Table},
};
use crate::{
    access::{
        Access, Subject,
        explain::{self, AuditFinding, Explanation, Fix, Role},
        host::HostAccess,
    },
    exceptions::MatchingException,
    model::Severity,
};

/// Where and when the input was read.
#[derive(Default, Serialize)]
pub struct Source {
    pub time: Timestamp,
    /// The only one that was explained.
    pub namespace: Option<String>,
    /// The kubeconfig's, if a cluster was read.
    pub context: Option<String>,
    /// Those with which `who-can` reads the same input.
    pub flags: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data<'a> {
    source: &'a Source,
    cluster: Option<&'a str>,
    fix_first: &'a [Fix],
    dangerous_paths: usize,
    unseen: &'a [String],
    workloads: Vec<Workload<'a>>,
    /// Users and groups, each with its node.
    subjects: Vec<(String, usize)>,
    roles: Table<Shared<'a, Role>>,
    exceptions: Table<Shared<'a, MatchingException>>,
    findings: Table<Finding<'a>>,
    #[serde(flatten)]
    search: Search,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Workload<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    node: usize,
    risk: Severity,
    reason: &'a str,
    /// `None` stands for the steps that a long path leaves out.
    path: Vec<Option<usize>>,
    conditional: bool,
    ability: &'a str,
    /// It can get credentials whose policy was not seen.
    undecided: bool,
    host_access: &'a [HostAccess],
    notes: &'a [String],
    roles: Vec<usize>,
    exceptions: Vec<usize>,
    findings: Vec<usize>,
    /// What its findings quote, such as its containers' names.
    quoted: Table<&'a str>,
}

/// Without the names that it quotes, it is the same for many workloads.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Finding<'a> {
    id: &'a str,
    severity: Severity,
    path: &'a str,
    /// Split at each quotation mark.
    message: Vec<Part<'a>>,
    accepted: Option<&'a str>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Text(&'a str),
    /// A position in `Workload::quoted`.
    Quoted(usize),
}

impl<'a> Data<'a> {
    pub fn new<'b: 'a>(
        access: &'b Access<'b>,
        explanation: &'a Explanation,
        source: &'a Source,
    ) -> Self {
        let in_eks = access.roles.aws.cluster.as_ref().map(|it| it.name.as_str());
        let subjects = access.subjects.iter();
        let subjects =
            subjects.map(|it| (format!("{} {}", it.kind.to_lowercase(), it.name), it.node.0));
        let mut data = Self {
            source,
            cluster: in_eks.or(access.roles.identity.cluster.as_deref()),
            fix_first: &explanation.fix_first,
            dangerous_paths: explanation.dangerous_paths,
            unseen: &explanation.unseen,
            workloads: Vec::with_capacity(explanation.workloads.len()),
            subjects: subjects.collect(),
            roles: Table::default(),
            exceptions: Table::default(),
            findings: Table::default(),
            search: Search::new(access),
        };
        let holders = access.workloads_in(source.namespace.as_deref());
        let undecided = access.with_unseen_credentials(&holders);
        for workload in &explanation.workloads {
            data.add(workload, undecided.contains(&workload.node));
        }
        data
    }

    fn add(&mut self, workload: &'a explain::Workload, undecided: bool) {
        let steps = workload.path.steps.iter();
        let mut path: Vec<_> = steps.map(|it| Some(self.search.step(it))).collect();
        if workload.path.is_shortened {
            path.insert(path.len().saturating_sub(1), None);
        }
        let (roles, exceptions) = (workload.roles.iter(), workload.exceptions.iter());
        let mut quoted = Table::default();
        let findings = workload.findings.iter();
        let findings = findings.map(|it| self.findings.add(Finding::new(it, &mut quoted)));
        let findings = findings.collect();
        self.workloads.push(Workload {
            subject: &workload.subject,
            node: workload.node.0,
            risk: workload.risk,
            reason: &workload.reason,
            path,
            conditional: workload.conditional,
            ability: &workload.ability,
            undecided,
            host_access: &workload.host_access,
            notes: &workload.notes,
            roles: roles.map(|it| self.roles.add(Shared(it))).collect(),
            exceptions: (exceptions.map(|it| self.exceptions.add(Shared(it)))).collect(),
            findings,
            quoted,
        });
    }
}

impl<'a> Finding<'a> {
    fn new(finding: &'a AuditFinding, quoted: &mut Table<&'a str>) -> Self {
        let part = |(position, text): (usize, &'a str)| match position % 2 {
            0 => Part::Text(text),
            _ => Part::Quoted(quoted.add(text)),
        };
        Self {
            id: &finding.id,
            severity: finding.severity,
            path: &finding.path,
            message: finding
                .message
                .iter()
                .map(|it| &**it)
                .enumerate()
                .map(part)
                .collect(),
            accepted: finding.accepted.as_deref(),
        }
    }
}
