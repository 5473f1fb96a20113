//! Notices PEs that wait for each other in collectives of different groups.
//!
//! Signatures are compared only within a group. So a PE that has waited long posts a notice of
//! which exchange of which team it is in, and reads its partner's. If this PE belongs to that team
//! and has not begun that exchange, and no other thread of it may, neither will ever go on.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::mailbox::{self, Line};
use super::meeting::mismatch;
use super::{Kind, Signature};
use crate::error::{Call, Result};
use crate::health::pe_name;
use crate::runtime::Runtime;

const PERIOD: Duration = Duration::from_millis(500);
const POLLS_PER_CLOCK_READING: u32 = 256;

/// Watches over the waits of one exchange.
pub(super) struct Watch<'a> {
    runtime: &'a Runtime,
    call: Call,
    signature: &'a Signature,
    handle: Option<usize>,
    exchange: u64,
    posted: bool,
}

impl<'a> Watch<'a> {
    #[inline]
    pub fn new(
        runtime: &'a Runtime,
        call: Call,
        signature: &'a Signature,
        handle: Option<usize>,
        exchange: u64,
    ) -> Self {
        Self {
            runtime,
            call,
            signature,
            handle,
            exchange,
            posted: false,
        }
    }

    /// Waits for a message from `partner`.
    #[inline]
    pub fn wait(&mut self, partner: u32, message: (Line, u64)) -> Result<()> {
        let (runtime, call) = (self.runtime, self.call);
        let (mut polls, mut since) = (0u32, None);
        let handle = self.handle;
        let awaited = || {
            let partner = pe_name(&runtime.health.job, partner);
            format!("{partner}, its partner in this round{}", on_team(handle))
        };
        runtime.wait_for(call, awaited, || {
            if mailbox::has_arrived(runtime, message) {
                return Ok(Some(()));
            }
            polls = polls.wrapping_add(1);
            if polls % POLLS_PER_CLOCK_READING == 0
                && since.get_or_insert_with(Instant::now).elapsed() > PERIOD
            {
                self.investigate(partner, message)?;
                since = None;
            }
            Ok(None)
        })
    }

    #[cold]
    fn investigate(&mut self, partner: u32, message: (Line, u64)) -> Result<()> {
        let Self { runtime, call, .. } = *self;
        let alone =
            |kind| kind == Kind::Finalize as u8 || runtime.channels.serial.load(Ordering::Relaxed);
        if let Some(handle) = self
            .handle
            .filter(|_| !self.posted && alone(self.signature.kind()))
        {
            // Whoever sees the notice must have all that this PE sent before it.
            runtime.host.fabric.issue(|lane| lane.quiet(call))?;
            mailbox::post_notice(
                runtime,
                self.exchange << 16 | (handle as u64) << 8 | u64::from(self.signature.kind()),
            );
            self.posted = true;
        }

        let notice = mailbox::read_notice(runtime, call, partner)?;
        let (exchange, handle, kind) = (notice >> 16, notice as u16 as usize >> 8, notice as u8);
        let awaits_this_pe = runtime.teams.has(handle, partner)
            && runtime
                .channels
                .exchanges(handle)
                .is_some_and(|begun| begun < exchange);
        if alone(kind) && awaits_this_pe && !mailbox::has_arrived(runtime, message) {
            let ours = format_args!("{}{}", self.signature, on_team(self.handle));
            let theirs = format_args!("{}{}", Signature::kind_name(kind), on_team(Some(handle)));
            return Err(mismatch(runtime, call, ours, partner, theirs));
        }
        Ok(())
    }
}

impl Runtime {
    /// Promises that this PE is never in two calls at once, which lets it report more deadlocks.
    pub fn promise_serial_calls(&self) {
        // It publishes nothing.
        self.channels.serial.store(true, Ordering::Relaxed);
    }
}

fn on_team(handle: Option<usize>) -> String {
    match handle {
        None => String::new(),
        Some(0) => " on the world team".into(),
        Some(handle) => format!(" on team {handle}"),
    }
}

impl Drop for Watch<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.posted {
            mailbox::post_notice(self.runtime, 0);
        }
    }
}
