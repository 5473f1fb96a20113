//! Processes that left the job's group and lost their parents, as daemons do.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpid};

/// Makes this process their parent, and kills them when it is dropped.
pub(super) struct Orphans {
    /// Children from before the job, such as a shell's `tee` from before its `exec`.
    spared: Vec<Pid>,
}

impl Orphans {
    pub fn adopt() -> nix::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self { spared: children() })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        loop {
            // A child that has become another user cannot be killed, and must not be waited for.
            let mut killed = children();
            killed.retain(|child| {
                !self.spared.contains(child) && kill(*child, Signal::SIGKILL).is_ok()
            });
            if killed.is_empty() {
                return;
            }
            for child in killed {
                let _ = waitpid(child, None);
            }
        }
    }
}

fn children() -> Vec<Pid> {
    if waitid(
        Id::All,
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT,
    ) == Err(Errno::ECHILD)
    {
        return Vec::new();
    }
    let child = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The fields after the name are the state, then the parent.
        let stat = String::from_utf8_lossy(&stat);
        let parent: i32 = stat
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()?;
        (parent == getpid().as_raw()).then_some(Pid::from_raw(pid))
    };
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(child)
        .collect()
}
