//! Why a transport stopped.

/// The text gives the operation, its parameters, the cause and the remedy. The runtime puts the
/// reporting PE and its host in front.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The job failed for a reason that is recorded elsewhere.
    #[error("the job has failed")]
    JobFailed,

    #[error(
        "a start-up record for \"{step}\" cannot be read: {cause}. Run the same symheap build on every host"
    )]
    Record { step: &'static str, cause: String },

    /// The path to a peer broke. If the peer has died, the job will soon say so, more clearly.
    #[error("{detail}")]
    PeerLost { peer: u32, detail: String },

    #[error("{operation} failed: {cause}. {remedy}")]
    Failed {
        operation: String,
        cause: String,
        remedy: String,
    },
}
