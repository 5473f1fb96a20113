//! Seeing inside a job: reports of waits, and the timeline.

use std::path::Path;

use nix::sys::signal::Signal::{SIGINT, SIGQUIT, SIGUSR1};
use serde_json::{Value, json};
use symheap_tests::{Job, Program, Running, Transport, built, require, root};

fn held() -> Job {
    Job::new(4, Program::c("inspect/held.c").build())
}

const HELD: [(&str, &str); 3] = [
    ("PE 1", "(host heap + 0x208), now -7, to be >= 42"),
    ("PE 2", ", behind PE 0 on "),
    ("PE 3", ", its partner in this round on the world team"),
];

fn has_line(printed: &str, (pe, words): (&str, &str)) -> bool {
    let start = format!("symheap: {pe} on ");
    let mut lines = printed.lines();
    lines.any(|line| line.starts_with(&start) && line.contains(words))
}

/// Nothing shows when a PE has reached its wait, so this asks until all of `answers` have come.
fn ask_until(job: &mut Running, pes: usize, answers: &[(&str, &str)]) {
    for round in 1.. {
        job.signal(SIGQUIT);
        let printed = job.wait_for("waiting in ", round * pes);
        if answers.iter().all(|&answer| has_line(&printed, answer)) {
            return;
        }
        assert!(round < 2000, "expected {answers:?} in {printed}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

fn released(job: &Job) -> symheap_tests::Output {
    let mut job = job.spawn();
    job.wait_for("holding", 1);
    job.signal(SIGUSR1);
    job.wait()
}

#[test]
fn sigquit_makes_each_pe_say_what_it_waits_for_and_go_on() {
    for transport in [Transport::Shm, Transport::Tcp] {
        // The shell stays, as a wrapper script would.
        let job = held().on_each_pe("trap : USR1; \"$@\"; exit");
        let mut job = job.transport(transport).spawn();
        job.wait_for("holding", 1);
        let idle = ("PE 0", "is not waiting in symheap");
        ask_until(&mut job, 4, &[&HELD[..], &[idle]].concat());
        job.signal(SIGUSR1);
        let output = job.wait();
        assert!(output.status.success(), "{output}");
    }
}

#[test]
fn a_long_wait_is_reported_unasked() {
    let mut job = held().env("SYMHEAP_WAIT_REPORT", "100 ms").spawn();
    for count in 1.. {
        let printed = job.wait_for(" so far) ", count);
        if printed.contains("holding") && HELD.iter().all(|&wait| has_line(&printed, wait)) {
            break;
        }
    }
    job.signal(SIGUSR1);
    let output = job.wait();
    assert!(output.status.success(), "{output}");
    assert_eq!(released(&held()).stderr, "");
}

#[test]
fn a_pe_that_has_not_called_init_is_named_and_survives() {
    let member = Program::c("launch/member.c").build();
    let job = Job::new(2, member).args(["late", "1"]);
    let job = job.on_each_pe("[ $pe = 1 ] || trap '' USR1");
    let mut job = job.env("SYMHEAP_WAIT_REPORT", "0.05").spawn();
    job.wait_for("before ", 2);
    job.wait_for("for all PEs to call init", 1);
    for round in 1.. {
        job.signal(SIGQUIT);
        let printed = job.wait_for("for all PEs to call init", 1 + round);
        if printed.contains("init is waiting for PE 1 to call it") {
            break;
        }
    }
    job.signal(SIGUSR1);
    job.wait().says(&["PE 0 of 2 done", "PE 1 of 2 done"]);
}

#[test]
fn a_waiting_kernel_is_reported() {
    require!(Nvcc);
    let faults = Program::cuda("device/faults.cu").build();
    let job = Job::new(1, faults).emulate_gpu().arg("wait");
    let caller = "nvshmem_signal_wait_until in a kernel, block (0,0,0), thread (";

    let mut unasked = job.clone().env("SYMHEAP_WAIT_REPORT", "0.1").spawn();
    let printed = unasked.wait_for(caller, 2);
    let (_, rest) = printed.split_once("heap=").unwrap();
    let awaited = format!("for a write to {}", rest.split(' ').next().unwrap());
    assert!(has_line(&printed, ("PE 0", &awaited)), "{printed}");
    drop(unasked);

    let mut asked = job.spawn();
    asked.wait_for("heap=", 1);
    ask_until(&mut asked, 1, &[("PE 0", caller)]);
}

struct Timeline(Vec<Value>);

impl Timeline {
    /// Also checks that the spans of each thread nest, without which Perfetto drops them.
    fn read(file: &Path) -> Self {
        let json: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let events = json["traceEvents"].as_array().unwrap().clone();
        let mut open = std::collections::BTreeMap::<u64, Vec<u64>>::new();
        for span in events.iter().filter(|event| event["ph"] == "X") {
            let time = |key: &str| (span[key].as_f64().unwrap() * 1e3).round() as u64;
            let (start, end) = (time("ts"), time("ts") + time("dur"));
            let ends = open.entry(span["tid"].as_u64().unwrap()).or_default();
            ends.retain(|&outer| outer > start);
            assert!(ends.iter().all(|&outer| end <= outer), "{span} overlaps");
            ends.push(end);
        }
        Self(events)
    }

    fn of(&self, pe: u32, category: &str) -> Vec<&Value> {
        let is_wanted = |event: &&Value| event["pid"] == pe && event["cat"] == category;
        self.0.iter().filter(is_wanted).collect()
    }

    fn names(&self, pe: u32, category: &str) -> Vec<&str> {
        let events = self.of(pe, category).into_iter();
        events
            .map(|event| event["name"].as_str().unwrap())
            .collect()
    }
}

fn traced(job: Job, file: &Path) -> Job {
    let folder = file.parent().unwrap();
    job.option("--trace").option(file).env("TMPDIR", folder)
}

#[test]
fn the_timeline_has_each_pes_phases_and_exactly_its_calls() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a timeline");
    for transport in [Transport::Shm, Transport::Tcp] {
        let output = released(&traced(held().transport(transport), &file));
        assert!(output.status.success(), "{output}");
        let timeline = Timeline::read(&file);
        let calls = |pe| timeline.names(pe, "call").join(" ").replace("shmem_", "");
        assert_eq!(
            calls(0),
            "init calloc set_lock barrier_all putmem long_p fence long_atomic_fetch_add quiet \
             clear_lock barrier_all long_sum_reduce finalize"
        );
        assert_eq!(
            calls(1),
            "init calloc barrier_all long_wait_until barrier_all long_sum_reduce finalize"
        );
        assert_eq!(
            timeline.of(0, "call")[4]["args"],
            json!({"pe": 3, "bytes": 5})
        );
        let phases = timeline.names(3, "phase");
        for phase in [
            "join the job",
            "compare settings",
            "connect",
            "exchange: ready",
        ] {
            assert!(phases.contains(&phase), "{phases:?}");
        }
    }
    let left = std::fs::read_dir(&folder).unwrap().count();
    assert_eq!(left, 1, "the journals were not removed");
}

#[test]
fn a_job_that_is_killed_or_interrupted_still_leaves_its_timeline() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("timeline.json");
    for (signal, status) in [(SIGUSR1, 137), (SIGINT, 130)] {
        let mut job = traced(held().arg("die"), &file).spawn();
        job.wait_for("holding", 1);
        ask_until(&mut job, 4, &HELD);
        job.signal(signal);
        let output = job.wait();
        assert_eq!(output.status.code(), Some(status), "{output}");

        let timeline = Timeline::read(&file);
        assert_eq!(timeline.names(0, "call").last(), Some(&"shmem_barrier_all"));
        let stuck = *timeline.of(1, "call").last().unwrap();
        assert_eq!(stuck["name"], "shmem_long_wait_until");
        if signal == SIGINT {
            assert_eq!(stuck["args"]["unfinished"], true);
        } else {
            let cause = &timeline.of(1, "job")[0]["args"]["cause"];
            assert!(cause.as_str().unwrap().contains("PE 0"), "{cause}");
        }
    }
}

#[test]
fn journals_from_any_launcher_are_joined_and_keep_both_ends() {
    let folder = tempfile::tempdir().unwrap();
    let (events, file) = (folder.path().join("new"), folder.path().join("t.json"));
    let job = held().arg("chatter").env("SYMHEAP_TRACE_DIR", &events);
    let output = released(&job.env("SYMHEAP_TRACE_EVENTS", "100"));
    assert!(output.status.success(), "{output}");
    let join = Job::symheap(["trace", "-o"]).args([&file, &events]);
    join.passes().says(&["Raise SYMHEAP_TRACE_EVENTS"]);
    let timeline = Timeline::read(&file);
    let calls = timeline.names(3, "call");
    assert!(calls.len() <= 100, "{calls:?}");
    assert_eq!(
        [calls[0], calls[calls.len() - 1]],
        ["shmem_init", "shmem_finalize"]
    );
    assert_eq!(timeline.names(3, "job"), ["events dropped"]);

    let mixed = "mixes several jobs";
    assert!(!join.passes().stderr.contains(mixed));
    let another = Job::new(2, built("rust-ring"));
    another.env("SYMHEAP_TRACE_DIR", &events).passes();
    join.passes().says(&[mixed]);
}

#[test]
fn rust_calls_are_traced_under_their_own_names() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("timeline.json");
    traced(Job::new(2, built("rust-ring")), &file).passes();
    let timeline = Timeline::read(&file);
    let calls = timeline.names(1, "call");
    for call in [
        "init",
        "World::alloc",
        "Slice::put_signal",
        "Atomic::wait_eq",
    ] {
        assert!(calls.contains(&call), "{calls:?}");
    }
}

#[test]
fn the_proxys_batches_add_up_to_its_statistics() {
    require!(Nvcc);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("timeline.json");
    let jacobi = Program::cuda(root().join("examples/jacobi/jacobi.cu")).build();
    let job = Job::new(2, jacobi).emulate_gpu().transport(Transport::Tcp);
    let job = traced(job, &file).args(["16", "4"]);
    let stats = job.env("SYMHEAP_STATS", "1").passes().stats();
    let timeline = Timeline::read(&file);
    let batches = timeline.of(1, "proxy").into_iter();
    let records: u64 = batches
        .map(|it| it["args"]["records"].as_u64().unwrap())
        .sum();
    assert!(records >= 4);
    assert_eq!(records, stats[1].count("ring_records"));
    assert!(timeline.names(1, "phase").contains(&"start the GPU heap"));
    assert!(
        timeline
            .names(1, "call")
            .contains(&"nvshmemx_barrier_all_on_stream")
    );
}

#[test]
fn stream_calls_show_when_they_ran_with_their_size_and_team() {
    require!(Nvcc);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("timeline.json");
    let job = Job::new(3, Program::cuda("inspect/stream.cu").build()).emulate_gpu();
    let output = traced(job, &file).passes();
    let pair: u32 = output
        .stdout
        .trim()
        .strip_prefix("pair=")
        .unwrap()
        .parse()
        .unwrap();
    let timeline = Timeline::read(&file);
    let find = |pe, category, name| {
        let mut events = timeline.of(pe, category).into_iter();
        events.find(|event| event["name"] == name)
    };
    let put = find(0, "gpu", "nvshmemx_putmem_on_stream").unwrap();
    assert_eq!(put["args"], json!({"pe": 1, "bytes": 24}));
    let sum = find(1, "gpu", "nvshmemx_float_sum_reduce_on_stream").unwrap();
    assert_eq!(
        sum["args"],
        json!({"team": pair, "team_size": 2, "bytes": 400})
    );
    // The put could run only after PE 1's signal, which was queued after the put's call had returned.
    let queued = find(0, "call", "nvshmemx_putmem_on_stream").unwrap();
    let time = |event: &Value, key| event[key].as_f64().unwrap();
    assert!(time(put, "ts") > time(queued, "ts") + time(queued, "dur"));
    let captured = "nvshmemx_barrier_all_on_stream";
    assert!(find(2, "call", captured).is_some() && find(2, "gpu", captured).is_none());
}

#[test]
fn a_profiler_gets_a_range_for_each_call_unless_that_is_turned_off() {
    let profiler = Program::c("inspect/profiler.c").args(["-shared", "-fPIC"]);
    let job = held().env("NVTX_INJECTION64_PATH", profiler.build());
    let output = released(&job);
    assert!(output.status.success(), "{output}");
    output.says(&[
        "symheap 1 join the job;",
        "symheap 0 shmem_putmem 5;",
        "symheap 0 shmem_long_p 8;",
        "symheap 0 shmem_finalize;",
    ]);
    let output = released(&job.env("NVSHMEM_NVTX", "off"));
    assert!(
        output.status.success() && !output.stdout.contains("symheap 0"),
        "{output}"
    );
}

#[test]
fn info_says_what_each_setting_means_and_its_unit() {
    let job = Job::symheap(["info"]).env("SYMHEAP_TIMEOUT", "7");
    let printed = job.passes().stdout;
    let (_, entry) = printed.split_once("  7\n    The time allowed").unwrap();
    assert!(
        entry
            .split("\nSYMHEAP_")
            .next()
            .unwrap()
            .contains("Takes: seconds")
    );
}

#[test]
fn a_trace_that_cannot_be_written_is_refused_before_the_job_runs() {
    let job = Job::new(1, "echo").arg("started");
    let output = job.option("--trace=/dev/null/trace").fails();
    assert_eq!(output.says(&["/dev/null/trace"]).stdout, "");
    let program = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&program, "#!/bin/sh").unwrap();
    let forgetful = Job::new(1, program.path()).option("--trace").arg("100");
    forgetful.fails().says(&["it is a program"]);
    assert_eq!(std::fs::read(&program).unwrap(), b"#!/bin/sh");
    let job = Job::new(2, built("rust-ring")).env("SYMHEAP_TRACE_DIR", "/dev/null/x");
    job.fails()
        .says(&["SYMHEAP_TRACE_DIR=\"/dev/null/x\" cannot take"]);
}
