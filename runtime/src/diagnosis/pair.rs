//! Tries a write between each pair of hosts, by starting the real transport for just those two.
//!
//! Hosts meet as in a tournament, so that all pairs of a round go at once. The job's control tree
//! carries each pair's start-up records.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use symheap_bootstrap::Job;
use symheap_doctor::{Finding, Machine, Status};
use symheap_transports::ibrc::{self, Domain};
use symheap_transports::{Error, Exchange, tcp};

use super::gather;
use super::wire::{Partner, Wire};
use crate::settings::{Settings, Transport};

const CONNECT_TIME: Duration = Duration::from_secs(6);
/// How much later than its deadline a trial counts as stuck.
const OVERTIME: Duration = Duration::from_secs(2);

/// How a write from one host to another went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    Itself,
    Ibrc,
    /// With the reason why not ibrc.
    Tcp(String),
    /// Empty if the cause was seen on the other host.
    Failed(String),
}

/// One PE's turn in the exchange that carries the pairs' records.
#[derive(Default, Serialize, Deserialize)]
struct Turn {
    records: Vec<Vec<u8>>,
    has_failed: bool,
    is_busy: bool,
}

/// Collective. Row `a`, column `b` is what host `a` saw of its trial with host `b`.
pub(super) fn try_all(job: &Job, settings: &Settings) -> Result<Vec<Vec<Reach>>, String> {
    let mut speakers: Vec<u32> = Vec::new();
    for pe in 0..job.size() {
        if job.host_index(pe) as usize == speakers.len() {
            speakers.push(pe);
        }
    }
    let hosts = speakers.len();
    if hosts == 1 {
        return Ok(Vec::new());
    }
    let me = speakers.iter().position(|&pe| pe == job.rank());
    let mut row = vec![Reach::Itself; hosts];
    for round in 0..hosts {
        // Hosts whose numbers add up to the round's meet in it.
        match me
            .map(|me| (me, (round + hosts - me) % hosts))
            .filter(|(me, other)| me != other)
        {
            Some((_, other)) => row[other] = meet(job, settings, speakers[other])?,
            None => {
                while gather(job, "doctor's pairs", &Turn::default())?
                    .iter()
                    .any(|turn| turn.is_busy)
                {}
            }
        }
    }
    Ok(gather(job, "doctor's matrix", &me.map(|_| row))?
        .into_iter()
        .flatten()
        .collect())
}

/// Runs a trial with `other` on a thread, and carries its records until all pairs are done.
fn meet(job: &Job, settings: &Settings, other: u32) -> Result<Reach, String> {
    let ((outbox, to_send), (deliver, inbox), (finish, finished)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel());
    let partner_failed = Arc::new(AtomicBool::new(false));
    let deadline = Instant::now() + CONNECT_TIME;
    let wire = Wire {
        pe: u32::from(job.rank() > other),
        hosts: [job.rank().min(other), job.rank().max(other)]
            .map(|pe| job.host_name(pe).to_owned())
            .into(),
        deadline,
        partner: Some(Partner {
            outbox,
            inbox,
            has_failed: partner_failed.clone(),
        }),
    };
    let (settings, tcp) = (
        settings.clone(),
        tcp::Config {
            address: job.address(),
            secret: job.secret(),
            timeout: Some(CONNECT_TIME),
        },
    );
    std::thread::spawn(move || finish.send(connect(&wire, &settings, tcp)));

    let (mut outcome, mut deliver) = (None, Some(deliver));
    loop {
        let first = to_send.recv_timeout(Duration::from_millis(2));
        outcome = outcome.or_else(|| match finished.try_recv() {
            Ok(Ok(reach)) => Some(reach),
            Ok(Err(Error::JobFailed)) => Some(Reach::Failed(String::new())),
            Ok(Err(error)) => Some(Reach::Failed(error.to_string())),
            Err(_) => (Instant::now() > deadline + OVERTIME)
                .then(|| Reach::Failed("the attempt did not return".into())),
        });
        let turn = Turn {
            records: first.into_iter().chain(to_send.try_iter()).collect(),
            has_failed: matches!(outcome, Some(Reach::Failed(_))),
            is_busy: outcome.is_none(),
        };
        let mut turns = gather(job, "doctor's pairs", &turn)?;
        if !turns.iter().any(|turn| turn.is_busy) {
            return Ok(outcome.unwrap_or(Reach::Itself));
        }
        let theirs = turns.swap_remove(other as usize);
        // A send fails only if our side has finished, and then needs nothing more.
        theirs
            .records
            .into_iter()
            .for_each(|record| _ = deliver.as_ref().map(|deliver| deliver.send(record)));
        if theirs.has_failed {
            // Publishes nothing but itself; closing the channel ends a wait for a record.
            partner_failed.store(true, Ordering::Relaxed);
            deliver = None;
        }
    }
}

/// Each transport's start-up ends with a real write, in both directions.
fn connect(wire: &Wire, settings: &Settings, tcp: tcp::Config) -> Result<Reach, Error> {
    let choice = match settings.transport {
        Transport::Auto | Transport::Ibrc => ibrc::choose(wire, &settings.ibrc, None)?
            .map_err(|unusable| (unusable.any_device, unusable.reason)),
        _ => Err((false, String::new())),
    };
    let (_connected, reach) = match choice {
        Ok(choice) => (
            Domain::open(choice)?.connect(wire, 1, Wire::no_sink())?,
            Reach::Ibrc,
        ),
        Err((_, reason)) if settings.transport == Transport::Ibrc => {
            return Ok(Reach::Failed(reason));
        }
        Err((any_device, reason)) => (
            tcp::connect(wire, tcp, Vec::new(), 1, Wire::no_sink())?,
            Reach::Tcp(if any_device { reason } else { String::new() }),
        ),
    };
    // Neither side may close while the other still needs it.
    wire.all_gather("done", Vec::new()).map(|_| reach)
}

/// One finding for each pair that has a problem, or one that says that none has.
pub(super) fn findings(machines: &[Machine], reach: &[Vec<Reach>]) -> Vec<Finding> {
    let finding = |host: &Machine, status, evidence, advice: &str| Finding {
        check: "reach".into(),
        status,
        host: host.host.clone(),
        evidence,
        advice: advice.into(),
    };
    let mut findings = Vec::new();
    for (a, row) in reach.iter().enumerate() {
        for (b, seen) in row.iter().enumerate().skip(a + 1) {
            let other = &machines[b].host;
            let cause = [seen, &reach[b][a]]
                .into_iter()
                .filter_map(|seen| {
                    if let Reach::Failed(cause) = seen {
                        Some(cause)
                    } else {
                        None
                    }
                })
                .max_by_key(|cause| cause.len());
            findings.extend(match (cause, seen) {
                (Some(cause), _) => Some(finding(
                    &machines[a],
                    Status::Fail,
                    format!("cannot write to {other}: {cause}"),
                    "Check the switches, routes and firewalls between the two hosts",
                )),
                (None, Reach::Tcp(why)) if !why.is_empty() => Some(finding(
                    &machines[a],
                    Status::Warn,
                    format!("reaches {other} only over tcp: {why}"),
                    "",
                )),
                _ => None,
            });
        }
    }
    if findings.is_empty() && !reach.is_empty() {
        findings.extend(machines.iter().map(|host| {
            finding(
                host,
                Status::Ok,
                "a write reaches every other host".into(),
                "",
            )
        }));
    }
    findings
}
