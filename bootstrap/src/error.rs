//! Why a process could not join a job, and why a job ended.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a process could not join a job.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This process found no way to reach the others. The text gives cause and remedy.
    #[error("{0}")]
    Setup(String),
    /// The job failed while it was forming.
    #[error("{0}")]
    Failed(#[from] Failure),
}

/// The first cause of a job's end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The PE that failed, was lost or asked for the end.
    pub rank: u32,
    /// The exit status that the job should have.
    pub status: i32,
    /// What happened, naming PE and host. Empty if the PE called `global_exit`.
    pub message: String,
}

impl Failure {
    pub(crate) fn new(rank: u32, message: String) -> Self {
        Self {
            rank,
            status: 1,
            message,
        }
    }

    /// Whether a PE ended the job on purpose.
    pub fn is_global_exit(&self) -> bool {
        self.message.is_empty()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_global_exit() {
            write!(f, "PE {} called global_exit({})", self.rank, self.status)
        } else {
            f.write_str(&self.message)
        }
    }
}

impl std::error::Error for Failure {}

/// How every message names a process.
pub(crate) fn name_pe(rank: u32, host: Option<&str>) -> String {
    match host {
        Some(host) => format!("PE {rank} on {host}"),
        None => format!("PE {rank}"),
    }
}

/// Names the first few of `ranks` and counts the rest.
pub(crate) fn name_pes(ranks: &[u32], name: impl Fn(u32) -> String) -> String {
    const NAMED: usize = 8;
    let names: Vec<String> = ranks.iter().take(NAMED).map(|&rank| name(rank)).collect();
    match ranks.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// The message for PEs that missed the deadline of `step`.
pub(crate) fn absence(absent: &str, step: &str) -> String {
    format!(
        "{absent} did not reach {step} in time. Every PE must make this call; \
         if some are only slow, raise SYMHEAP_TIMEOUT"
    )
}

/// The message for PEs that ended before the job had formed.
pub(crate) fn ended_in_init(who: &str) -> String {
    format!("{who} ended while the other PEs needed it for init")
}
