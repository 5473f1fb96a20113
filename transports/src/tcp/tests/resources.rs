//! What the transport costs, and what it leaves behind.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

use super::{start, store};
use crate::testing::process::{allocations, alone};
use crate::testing::{HEAP, SCRATCH, request, run_job, wait_for};
use crate::{Operation, WorkRequest};

fn entries(folder: &str) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).unwrap();
    listing.map(|entry| entry.unwrap().path()).collect()
}

fn sockets() -> usize {
    let targets = entries("/proc/self/fd").into_iter().flat_map(fs::read_link);
    (targets.filter(|target| target.to_string_lossy().starts_with("socket:"))).count()
}

/// One field of the status of every progress thread.
fn thread_status(field: &str) -> Vec<String> {
    let files = entries("/proc/self/task").into_iter();
    (files.flat_map(|task| fs::read_to_string(task.join("status"))))
        .filter(|status| status.starts_with("Name:\tsymheap-tcp"))
        .map(|status| {
            let value = status.lines().find_map(|line| line.strip_prefix(field));
            value.unwrap().trim().to_owned()
        })
        .collect()
}

#[test]
fn sixty_four_pes_connect_only_on_use_and_leave_nothing() {
    alone(|| {
        let (descriptors, inherited) = (entries("/proc/self/fd").len(), sockets());
        run_job(64, |exchange| {
            let mut pe = start(exchange, 4096);
            pe.exchange.barrier();
            assert!(pe.me() > 0 || sockets() == inherited + 64);
            pe.exchange.barrier();
            pe.complete(0, (pe.me() + 1) % 64, &[store(0, 1)]).unwrap();
            pe.complete(1, (pe.me() + 63) % 64, &[store(0, 1)]).unwrap();
            pe.exchange.barrier();
            wait_for("one connection for each pair", || {
                pe.me() > 0 || sockets() == inherited + 3 * 64
            });
            pe.finish();
        });
        assert_eq!(entries("/proc/self/fd").len(), descriptors);
        wait_for("threads to end", || thread_status("Name:").is_empty());
    });
}

#[test]
fn an_idle_thread_sleeps_with_signals_blocked() {
    let switches = || -> u64 {
        let fields = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
        let counts = fields.into_iter().flat_map(thread_status);
        counts.map(|count| count.parse::<u64>().unwrap()).sum()
    };
    alone(|| {
        run_job(2, |exchange| {
            let mut pe = start(exchange, 4096);
            pe.complete(0, 1 - pe.me(), &[store(0, 1)]).unwrap();
            pe.exchange.barrier();
            if pe.me() == 0 {
                wait_for("a quiet tenth of a second", || {
                    let before = switches();
                    std::thread::sleep(Duration::from_millis(100));
                    let are_asleep = thread_status("State:") == ["S (sleeping)"; 2];
                    switches() - before <= 6 && are_asleep
                });
                for mask in thread_status("SigBlk:") {
                    let mask = u64::from_str_radix(&mask, 16).unwrap();
                    for signal in [Signal::SIGINT, Signal::SIGALRM, Signal::SIGUSR1] {
                        assert_ne!(mask & 1 << (signal as u32 - 1), 0, "{signal}");
                    }
                }
            }
            pe.finish();
        });
    });
}

#[test]
fn requests_allocate_nothing() {
    alone(|| {
        run_job(2, |exchange| {
            let mut pe = start(exchange, 1 << 20);
            let (from, into) = (pe.local(SCRATCH, 0), pe.local(SCRATCH, 1 << 19));
            let mut chain: Vec<WorkRequest> = [8, 1 << 16]
                .into_iter()
                .flat_map(|len| {
                    [
                        Operation::Write { from, len },
                        Operation::Read { into, len },
                    ]
                })
                .map(|operation| request(operation, HEAP, 0))
                .collect();
            chain[3].completion = Some(1);
            let mut count_for = |rounds| {
                let before = allocations();
                for _ in 0..rounds * (1 - pe.me()) {
                    pe.post(0, 1, &chain).unwrap();
                    let link = &mut pe.connected.links[0];
                    wait_for("the reply", || link.poll(&mut [0]).unwrap() == 1);
                }
                allocations() - before
            };
            count_for(10);
            // Queues may still grow, and the other PE may be on its way to the barrier.
            let count = count_for(300);
            assert!(pe.me() == 1 || count < 50, "{count} allocations");
            pe.finish();
        });
    });
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    alone(|| {
        run_job(2, |exchange| {
            let mut pe = start(exchange, 4096);
            pe.exchange.barrier();
            if pe.me() == 0 {
                let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
                setrlimit(Resource::RLIMIT_NOFILE, 3, hard).unwrap();
                pe.complete(0, 1, &[store(0, 1)]).unwrap();
            }
            pe.finish();
        });
    });
}
