//! A mistake ends the job with an error that names the call and the value, and writes nothing.

use std::fs::{self, File};
use std::io::Read;

use symheap_tests::{Job, Output, Program, Transport};

/// The argument of `misuse.c`, and what the error must say.
type Mistake = (&'static str, &'static [&'static str]);

const NOT_SYMMETRIC: &str = "not symmetric";
const PAST_THE_END: &str = "past the end";

const WRITES: &[Mistake] = &[
    ("pe-too-high", &["shmem_long_p:", "PE 2 "]),
    ("pe-negative", &["shmem_long_put:", "PE -1 "]),
    ("pe-of-atomic", &["shmem_long_atomic_fetch_add:", "1000"]),
    ("pe-of-team", &["shmem_ctx_long_p:", "PE 5 "]),
    ("past-end", &["shmem_long_put:", "16 bytes", PAST_THE_END]),
    ("stride-past-end", &["shmem_long_iput:", PAST_THE_END]),
    ("stride-before-start", &["shmem_long_iput:"]),
    ("count-wraps", &["shmem_long_put:", "2305843009213693953"]),
    ("stride-wraps", &["shmem_long_iput:"]),
    ("signal-on-stack", &["put_signal:", NOT_SYMMETRIC]),
    ("signalled-past-end", &["put_signal:", PAST_THE_END]),
    ("signal-operation", &["put_signal:", "42"]),
    ("misaligned", &["shmem_long_atomic_set:", "aligned"]),
    ("invalid-context", &["ctx_long_p:", "SHMEM_CTX_INVALID"]),
];

const OTHERS: &[Mistake] = &[
    ("pe-of-nothing", &["shmem_putmem:", "77"]),
    ("stack", &["shmem_long_put:", "0x", NOT_SYMMETRIC]),
    ("malloc", &["shmem_long_get:", NOT_SYMMETRIC]),
    ("constant", &["shmem_putmem:", "read-only"]),
    ("null", &["shmem_long_atomic_inc:", "0x0 "]),
    ("null-source", &["shmem_long_put:", "null"]),
    ("wait-on-stack", &["shmem_long_wait_until:", NOT_SYMMETRIC]),
    ("get-past-end", &["shmem_long_get_nbi:", PAST_THE_END]),
    ("comparison", &["shmem_long_test:", "42"]),
    ("team", &["shmem_team_sync:", "42"]),
    ("root", &["shmem_long_broadcast:", "42"]),
    ("free", &["shmem_free:", "0x"]),
    ("before-init", &["shmem_malloc:", "before init"]),
    ("after-finalize", &["shmem_char_p:", "after finalize"]),
];

const DISAGREEMENTS: &[Mistake] = &[
    ("sizes-differ", &["PE 1", "1000", "2000"]),
    ("calls-differ", &["PE 1", "1000", "free"]),
    ("malloc-or-barrier", &["PE 1", "1000", "barrier"]),
    ("barrier-or-finalize", &["PE 1", "barrier", "finalize"]),
    ("counts-differ", &["PE 1", "111", "112"]),
];

fn job(mistake: &str, transport: Transport) -> Job {
    Job::new(2, Program::c("c/misuse.c").build())
        .arg(mistake)
        .transport(transport)
        .env("SYMHEAP_HEAP_SIZE", "2M")
}

fn assert_refused(output: Output, complaints: &[&str]) {
    assert_eq!(output.status.code(), Some(1), "{output}");
    assert!(!output.stdout.contains("went unnoticed"), "{output}");
    output.says(complaints);
}

/// A PE's host heap, which this handle keeps alive after the PE has gone.
fn heap_of(pid: &str) -> Option<File> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let path = descriptors.map(|entry| entry.unwrap().path()).find(|path| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("symheap-heap"))
    });
    File::open(path?).ok()
}

#[test]
fn a_bad_write_is_refused_whole() {
    for transport in [Transport::Shm, Transport::Tcp] {
        for (mistake, complaints) in WRITES {
            let folder = tempfile::tempdir().unwrap();
            let go = folder.path().join("go");
            let mut running = job(mistake, transport).arg(&go).spawn();
            let printed = running.wait_for("pid ", 2);
            let pids = printed.lines().filter_map(|line| line.strip_prefix("pid "));
            let heaps: Vec<File> = pids.filter_map(heap_of).collect();
            assert_eq!(heaps.len(), 2);
            File::create(go).unwrap();

            assert_refused(running.wait().says(&["PE 0"]), complaints);
            for mut heap in heaps {
                let mut bytes = Vec::new();
                heap.read_to_end(&mut bytes).unwrap();
                let poisoned = bytes.as_chunks().0.contains(&[0xa5; 4]);
                assert!(!poisoned, "{mistake} wrote over {transport:?}");
            }
        }
    }
}

#[test]
fn other_bad_calls_are_named() {
    for (mistake, complaints) in OTHERS {
        assert_refused(job(mistake, Transport::Shm).output(), complaints);
    }
}

#[test]
fn collectives_that_differ_are_an_error_and_no_deadlock() {
    for transport in [Transport::Shm, Transport::Tcp] {
        for (mistake, complaints) in DISAGREEMENTS {
            assert_refused(job(mistake, transport).output(), complaints);
        }
    }
}

#[test]
fn heap_sizes_that_differ_are_named_at_start_up() {
    let job =
        job("none", Transport::Shm).on_each_pe(r#"[ $pe = 0 ] || export SYMHEAP_HEAP_SIZE=3M"#);
    assert_refused(job.output(), &["PE 0", "2MiB", "PE 1", "3MiB"]);
}
