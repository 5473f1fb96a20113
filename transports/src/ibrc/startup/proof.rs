//! Sends real packets down every path. Reaching RTS contacts nobody, so it proves nothing.

use std::time::{Duration, Instant};

use super::Queues;
use super::patience::Patience;
use crate::Error;
use crate::ibrc::Choice;
use crate::ibrc::data::{Chain, Loopback, RemoteKey, Workspace, status_name};
use crate::ibrc::verbs::{Named, sys};

/// Why one path did not carry its write.
#[derive(Clone, Debug)]
pub struct Unproven {
    pub peer: u32,
    pub what: String,
}

impl Unproven {
    pub fn report(&self, choice: &Choice, attempts: u32) -> Error {
        Error::Failed {
            operation: format!("the test write {}", choice.path_to(self.peer)),
            cause: format!(
                "{}, after {attempts} attempt{}. Likely cause: the queue pairs connect but \
                 packets are lost, because a link is down, the ports are on separate fabrics, a \
                 switch has a smaller MTU, or a firewall drops UDP port 4791",
                self.what,
                if attempts == 1 { "" } else { "s" },
            ),
            remedy: "Remedy: run `symheap doctor` under the job's launcher, which tries each pair \
                     of hosts, and choose ports that reach each other with SYMHEAP_HCA"
                .into(),
        }
    }
}

/// Writes several packets on every queue pair, and waits while completions keep coming.
pub fn write_to_all(
    queues: &Queues,
    workspace: &Workspace,
    (me, targets): (usize, &[RemoteKey]),
    silence: Duration,
    patience: &Patience,
) -> Result<Result<(), Unproven>, Error> {
    // Others first: where a fault hits all paths, an error that names two PEs says more.
    let peers = || (me + 1..targets.len()).chain(0..=me);
    let mut chain = Chain::new(1);
    let mut completions = [sys::ibv_wc::default(); 16];
    let unproven = |peer: usize, what| {
        let peer = peer as u32;
        Ok(Err(Unproven { peer, what }))
    };
    for lane in queues.lanes() {
        for peer in peers() {
            chain.push_proof(workspace, targets[peer], peer as u64);
            // SAFETY: the workspace outlives the queue pairs.
            if let Err(errno) = unsafe { chain.ring(&lane.pairs[peer]) } {
                return unproven(peer, format!("ibv_post_send gave {}", Named(errno)));
            }
        }
        let mut waiting = vec![true; targets.len()];
        let mut heard = Instant::now();
        while let Some(peer) = peers().find(|&peer| waiting[peer]) {
            let done = match lane.sent.poll(&mut completions) {
                Ok(done) => done,
                Err(errno) => return unproven(peer, format!("ibv_poll_cq gave {}", Named(errno))),
            };
            for completion in done {
                let peer = completion.wr_id as usize;
                if completion.status != sys::IBV_WC_SUCCESS {
                    return unproven(peer, format!("it ended with {}", status_name(completion)));
                }
                waiting[peer] = false;
                heard = Instant::now();
            }
            if done.is_empty() {
                if heard.elapsed() > silence || !patience.has_time(Duration::ZERO)? {
                    return unproven(peer, "it was never acknowledged".into());
                }
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }
    Ok(Ok(()))
}

/// Proves the loopback path. True if the NIC's atomics work and use this CPU's byte order.
pub fn try_loopback(
    queues: &Queues,
    workspace: &Workspace,
    atomics: bool,
    silence: Duration,
) -> Result<bool, String> {
    const BEFORE: u64 = 0x0102_0304_0506_07f8;
    const AFTER: u64 = 0x1122_3344_5566_7788;
    let started = Instant::now();
    let give_up = || started.elapsed() > silence;
    let mut chain = Chain::new(1);
    let mut loopback = Loopback::new(&queues.loopback, workspace, &mut chain, &give_up);
    let word = workspace.trial_word();
    loopback.write(word, BEFORE, 8)?;
    if loopback.read(word, 8)? != BEFORE {
        return Err("other bytes were read back".into());
    }
    if !atomics {
        return Ok(false);
    }
    Ok(loopback.fetch_add(word, 0x10)? == BEFORE
        && loopback.compare_swap(word, BEFORE + 0x10, AFTER)? == BEFORE + 0x10
        && loopback.read(word, 8)? == AFTER)
}
