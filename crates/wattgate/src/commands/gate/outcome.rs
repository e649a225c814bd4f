//! What the gate prints when it ends.

use std::fmt;

use serde::Serialize;
use wattgate_gate::{Latencies, ReplicaStatus, Traffic};
use wattgate_live::Summary;

#[derive(Serialize)]
pub(super) struct Outcome {
    #[serde(flatten)]
    pub(super) summary: Summary,
    pub(super) traffic: Traffic,
    pub(super) latency: Latencies,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) replicas: Vec<ReplicaStatus>,
    #[serde(rename = "drained")]
    pub(super) is_drained: bool,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traffic = &self.traffic;
        write!(
            f,
            "requests: {}, of which {} were admitted to generate",
            traffic.requests, traffic.admitted_requests
        )?;
        if traffic.admitted_requests > 0 {
            let mean_wait_s = traffic.queue_wait_s / traffic.admitted_requests as f64;
            write!(f, " after a mean wait of {mean_wait_s:.2} s")?;
        }
        for (count, what) in [
            (traffic.split_requests, "sent in parts"),
            (traffic.refused_queue_full, "refused by a full queue"),
            (traffic.refused_forbidden, "refused on closed routes"),
            (traffic.refused_too_large, "refused as too large"),
            (traffic.upstream_errors, "failed by the upstream"),
        ] {
            if count > 0 {
                write!(f, "; {count} {what}")?;
            }
        }
        if !self.is_drained {
            write!(f, "\nthe drain was cut short; connections closed: {}", traffic.connections)?;
        }
        for (place, replica) in self.replicas.iter().enumerate() {
            let ReplicaStatus { upstream, requests, tokens, .. } = replica;
            write!(f, "\nreplica {place} ({upstream}): {requests} requests, {tokens} tokens")?;
        }
        write!(f, "\n{}{}", self.latency, self.summary)
    }
}
