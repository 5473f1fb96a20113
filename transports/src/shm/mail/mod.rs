//! Reaches memory of a PE on this host that cannot be mapped, such as a program's static data.
//!
//! The asker writes a letter into the target's shared segment, and the target's CPU does the work:
//! a caller that is waiting anyway, or else a thread. The local side of a request lies in the
//! asker's segment, which the target has mapped.

mod clerk;
mod letter;
mod link;
mod office;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use office::{Offices, bytes};

use super::Mapped;
use crate::{Connected, Error, FailureSink};

/// Starts PE `me`'s end, with one link. Peers may name `regions`. With none, there is no thread.
///
/// # Safety
/// The regions must stay readable and writable for as long as the result lives.
pub unsafe fn connect(
    offices: Offices,
    me: u32,
    regions: Vec<Option<Mapped>>,
    sink: FailureSink,
) -> Result<Connected, Error> {
    let endpoint = clerk::Staff::start(offices.clone(), me, regions, sink);
    let endpoint = endpoint.map_err(|cause| Error::Failed {
        operation: "starting the thread that serves static data".into(),
        cause: cause.to_string(),
        remedy: "Raise the limit on processes (ulimit -u)".into(),
    })?;
    Ok(Connected {
        endpoint: Arc::new(endpoint),
        links: vec![Box::new(link::MailLink::new(offices, me))],
        nic_atomics: false,
        qp_retries: 0,
    })
}
