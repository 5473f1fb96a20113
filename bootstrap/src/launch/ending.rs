//! Decides when the launcher ends the job's remaining PEs, and what the job's exit status is.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::Failure;
use crate::error::{name_pe, name_pes};

/// After one PE fails, the others have this long to notice, say so and end by themselves.
const AFTER_FAILURE: Duration = Duration::from_millis(1500);
/// A PE that asks for an abort has already waited.
const AFTER_ABORT: Duration = Duration::from_millis(250);
/// From SIGTERM to SIGKILL.
const AFTER_TERMINATE: Duration = Duration::from_millis(400);
/// From a signal that was passed on, for which a PE may have a handler that saves its work.
const AFTER_INTERRUPT: Duration = Duration::from_secs(3);

pub(super) struct Ending {
    host: String,
    /// The PEs whose last job ended cleanly. How they exit is no reason to end the others.
    finalized: Vec<bool>,
    /// Why the last job failed, as its PEs agreed.
    cause: Option<Failure>,
    /// PEs that ended by themselves, in the order seen.
    exits: Vec<(u32, ExitStatus)>,
    /// PEs that the launcher ended.
    terminated: Vec<u32>,
    is_terminating: bool,
    interrupt: Option<Signal>,
    next_signal: Option<(Instant, Signal)>,
}

impl Ending {
    pub fn new(size: u32, host: String) -> Self {
        Self {
            host,
            finalized: vec![false; size as usize],
            cause: None,
            exits: Vec::new(),
            terminated: Vec::new(),
            is_terminating: false,
            interrupt: None,
            next_signal: None,
        }
    }

    pub fn joining(&mut self, rank: u32) {
        self.finalized[rank as usize] = false;
    }

    /// All PEs have joined again, so they have got over any earlier failure.
    pub fn all_joined(&mut self) {
        self.cause = None;
    }

    pub fn job_ended(&mut self, rank: u32, outcome: Result<(), Failure>) {
        match outcome {
            Ok(()) => self.finalized[rank as usize] = true,
            Err(cause) => _ = self.cause.get_or_insert(cause),
        }
    }

    pub fn abort(&mut self, cause: Failure, now: Instant) {
        self.cause.get_or_insert(cause);
        self.schedule_termination(now + AFTER_ABORT);
    }

    /// The user's signal has been passed on. A second one does not wait.
    pub fn interrupted(&mut self, signal: Signal, now: Instant) {
        let wait = if self.interrupt.is_none() {
            AFTER_INTERRUPT
        } else {
            Duration::ZERO
        };
        self.interrupt.get_or_insert(signal);
        self.next_signal = Some((now + wait, Signal::SIGKILL));
    }

    pub fn exited(&mut self, rank: u32, status: ExitStatus, now: Instant) {
        let by_us = [Signal::SIGTERM, Signal::SIGKILL]
            .iter()
            .any(|&ours| status.signal() == Some(ours as i32));
        if self.is_terminating && by_us {
            return self.terminated.push(rank);
        }
        self.exits.push((rank, status));
        let is_global_exit = self.cause.as_ref().is_some_and(Failure::is_global_exit);
        if is_global_exit || !status.success() && !self.finalized[rank as usize] {
            self.schedule_termination(now + AFTER_FAILURE);
        }
    }

    pub fn timer(&self) -> Option<Instant> {
        self.next_signal.map(|(when, _)| when)
    }

    /// The signal to send to all PEs now, if any.
    pub fn due_signal(&mut self, now: Instant) -> Option<Signal> {
        let (_, signal) = self.next_signal.take_if(|(when, _)| now >= *when)?;
        self.is_terminating = true;
        if signal != Signal::SIGKILL {
            self.next_signal = Some((now + AFTER_TERMINATE, Signal::SIGKILL));
        }
        Some(signal)
    }

    pub fn describe_exit(&self, rank: u32, status: ExitStatus) -> String {
        let pe = name_pe(rank, Some(&self.host));
        match status
            .signal()
            .map(|number| (number, Signal::try_from(number)))
        {
            Some((_, Ok(signal))) => format!("{pe} was killed by {signal}"),
            Some((number, Err(_))) => format!("{pe} was killed by signal {number}"),
            None => format!("{pe} exited with status {}", shell_status(status)),
        }
    }

    /// The job's exit status, and lines that explain it.
    pub fn conclude(mut self) -> (u8, Vec<String>) {
        if let Some(signal) = self.interrupt {
            return (128 + signal as u8, Vec::new());
        }
        if let Some(cause) = self.cause.as_ref().filter(|cause| cause.is_global_exit()) {
            return (cause.status as u8, Vec::new());
        }
        let failed = || self.exits.iter().filter(|(_, status)| !status.success());
        let blamed =
            failed().find(|(rank, _)| self.cause.as_ref().is_some_and(|cause| cause.rank == *rank));
        let (status, mut notes) = match (blamed, &self.cause, failed().next()) {
            (Some(&(rank, status)), ..) | (None, None, Some(&(rank, status))) => {
                (shell_status(status), vec![self.describe_exit(rank, status)])
            }
            (None, Some(cause), Some(&(_, status))) => {
                (shell_status(status), vec![cause.to_string()])
            }
            (None, Some(cause), None) if !self.terminated.is_empty() => {
                ((cause.status as u8).max(1), vec![cause.to_string()])
            }
            // PEs that all exit with 0 have dealt with whatever went wrong.
            (None, _, None) => (0, Vec::new()),
        };
        if !self.terminated.is_empty() {
            self.terminated.sort_unstable();
            notes.push(format!(
                "ended what was still running: {}",
                name_pes(&self.terminated, |rank| name_pe(rank, None))
            ));
        }
        (status, notes)
    }

    fn schedule_termination(&mut self, when: Instant) {
        let is_settled = self.is_terminating || self.interrupt.is_some();
        if !is_settled && self.timer().is_none_or(|planned| when < planned) {
            self.next_signal = Some((when, Signal::SIGTERM));
        }
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}
