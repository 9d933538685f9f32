//! Counts of findings under trivy-operator's names, and the controller's own counters.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter},
};

use super::{ControllerHandle, summary::StoredReport};
use crate::cluster::Cluster;

#[derive(Clone)]
pub struct Counters {
    pub writes: Counter,
    pub errors: Counter,
    pub failed_scans: Counter,
}

pub fn register(cluster: &Cluster, current: ControllerHandle) -> Counters {
    cluster.collector(FindingsCollector(current));
    let counter = |name, help| cluster.metric(name, help, Counter::default());
    Counters {
        writes: counter(
            "portreeve_audit_report_writes",
            "Reports created, replaced or deleted",
        ),
        errors: counter(
            "portreeve_audit_errors",
            "Failed attempts to bring a report up to date",
        ),
        failed_scans: counter(
            "portreeve_audit_failed_scans",
            "Scan Jobs that gave no result",
        ),
    }
}

#[derive(Debug)]
struct FindingsCollector(ControllerHandle);

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Collector for FindingsCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(controller) = self.0.lock().upgrade() else {
            return Ok(());
        };
        let active_config = controller.active_config.lock().clone();
        let per_object = active_config.map_or(0, |active_config| {
            active_config.settings.spec.reports.per_object_metrics
        });
        let mut reports = [controller.reports.all(), controller.cluster_reports.all()].concat();
        reports.retain(|report| report.is_ours);
        reports.sort_by_key(|report| Reverse(report.counts));
        for (name, series) in series(&reports, per_object) {
            let help = "Findings that count in Portreeve's reports.";
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, count) in series {
                family.encode_family(&labels)?.encode_gauge(&count)?;
            }
        }
        Ok(())
    }
}

/// The first `per_object` reports get series of their own. The rest are summed, so that the
/// totals stay right.
fn series(
    reports: &[Arc<StoredReport>],
    per_object: u32,
) -> BTreeMap<&'static str, BTreeMap<Labels<'_>, i64>> {
    let mut metrics = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (report, rank) in reports.iter().zip(0..) {
        let Some((kind, key)) = &report.target else {
            continue;
        };
        let (metric, namespace) = match kind.name {
            "Role" => ("trivy_role_rbacassessments", Some(&key.namespace)),
            "ClusterRole" => ("trivy_clusterrole_clusterrbacassessments", None),
            _ => ("trivy_resource_configaudits", Some(&key.namespace)),
        };
        let mut labels = Labels::from_iter(namespace.map(|name| ("namespace", name.as_str())));
        labels.push(("resource_kind", kind.name));
        if rank < per_object {
            labels.extend([
                ("name", report.name.as_str()),
                ("resource_name", key.name.as_str()),
            ]);
        }
        for (severity, count) in [
            ("Critical", report.counts.critical_count),
            ("High", report.counts.high_count),
            ("Medium", report.counts.medium_count),
            ("Low", report.counts.low_count),
        ] {
            let labels = [labels.as_slice(), &[("severity", severity)]].concat();
            *metrics
                .entry(metric)
                .or_default()
                .entry(labels)
                .or_default() += i64::from(count);
        }
    }
    metrics
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{names::tests::target, report::Counts};

    #[test]
    fn series_are_bounded_and_add_up_to_the_same_total() {
        let report = |n: u32| StoredReport {
            name: format!("pod-{n}"),
            resource_version: None,
            target: Some(target("Pod", "shop", &n.to_string())),
            is_ours: true,
            fingerprint: None,
            counts: Counts {
                high_count: 2,
                ..Counts::default()
            },
        };
        let reports: Vec<_> = (0..100).map(report).map(Arc::new).collect();
        for (per_object, expected) in [(0, 4), (3, 16), (500, 400)] {
            let series = &series(&reports, per_object)["trivy_resource_configaudits"];
            assert_eq!(
                (series.len(), series.values().sum::<i64>()),
                (expected, 200)
            );
        }
    }
}
