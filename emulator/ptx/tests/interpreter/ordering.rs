//! Weak mode shows what the PTX memory model allows, and nothing that it forbids.

use std::collections::BTreeSet;

use crate::rig::{Gpu, file, run, weak};

const SEEDS: u64 = 200;

/// One actor in each block, or in each warp of one block.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Apart {
    Blocks,
    Warps,
    Lanes,
}

/// What the actors leave in `%r1`, over all seeds. `X`, `Y` and `Z` are words that start at 0.
fn outcomes(apart: Apart, actors: &[&str]) -> BTreeSet<Vec<u32>> {
    let count = actors.len() as u32;
    let (shape, actor) = match apart {
        Apart::Blocks => ([count, 1], "mov.u32 %r0, %b;"),
        Apart::Lanes => ([1, count], ""),
        Apart::Warps => (
            [1, 32 * count],
            "setp.ne.u32 %p1, %laneid, 0; @%p1 exit; mov.u32 %r0, %warpid;",
        ),
    };
    let mut body = format!("{actor} mov.u32 %r1, 0; mad.wide.u32 %mine, %r0, 4, %device;");
    for (index, code) in actors.iter().enumerate() {
        let code = code
            .replace('X', "[%device+64]")
            .replace('Y', "[%device+128]")
            .replace('Z', "[%device+192]");
        body += &format!("{{ setp.ne.u32 %p1, %r0, {index}; @%p1 bra SKIP; {code}; SKIP: }}");
    }
    let (gpu, mut seen) = (Gpu::new(), BTreeSet::new());
    let program = gpu.load(&[&file(
        "",
        &format!("{body} st.u32 [%mine], %r1; fence.sys;"),
    )]);
    for seed in 0..SEEDS {
        (0..64).for_each(|index| gpu.device.set(index, 0));
        gpu.launch(&program, |launch| {
            (launch.grid[0], launch.block[0], launch.memory_model) =
                (shape[0], shape[1], weak(seed));
        })
        .unwrap();
        seen.insert(gpu.device.first(actors.len()));
    }
    seen
}

/// Spins until the load, which names its word, gives something other than 0.
fn until_set(load: &str, word: &str) -> String {
    format!("{{ L: {load}.u32 %r2, {word}; setp.eq.u32 %p2, %r2, 0; @%p2 bra L; }}")
}

/// Whether the last actor ever misses the 1 that the first wrote to `X`.
fn misses_data(apart: Apart, actors: &[&str]) -> bool {
    outcomes(apart, actors)
        .iter()
        .any(|outcome| outcome.last() == Some(&0))
}

#[test]
fn a_message_needs_release_and_acquire_of_a_wide_enough_scope() {
    use Apart::{Blocks, Warps};
    for (apart, publish, poll, after, is_broken) in [
        (Blocks, "st.release.gpu", "ld.acquire.gpu", "", false),
        (
            Blocks,
            "membar.gl; st.volatile",
            "ld.volatile",
            "membar.gl;",
            false,
        ),
        (
            Blocks,
            "red.release.sys.add",
            "ld.relaxed.gpu",
            "fence.acquire.gpu;",
            false,
        ),
        (Warps, "st.release.cta", "ld.acquire.cta", "", false),
        (Blocks, "st.relaxed.gpu", "ld.acquire.gpu", "", true),
        (Blocks, "red.add", "ld.acquire.gpu", "", true),
        (Blocks, "st.release.gpu", "ld.relaxed.gpu", "", true),
        (
            Blocks,
            "fence.cta; st.relaxed.gpu",
            "ld.acquire.gpu",
            "",
            true,
        ),
        (
            Blocks,
            "st.release.gpu",
            "ld.relaxed.gpu",
            "fence.cta;",
            true,
        ),
        (Warps, "st.relaxed.cta", "ld.acquire.cta", "", true),
    ] {
        // The writer stays, as the end of its block would publish the data.
        let writer = format!(
            "st.u32 X, 1; {publish}.u32 Y, 1; {}",
            until_set("ld.volatile", "Z")
        );
        let reader = format!(
            "ld.relaxed.cta.u32 %r1, X; {} {after} ld.u32 %r1, X; st.volatile.u32 Z, 1",
            until_set(poll, "Y")
        );
        assert_eq!(
            misses_data(apart, &[&writer, &reader]),
            is_broken,
            "{publish} / {poll} {after}"
        );
    }
}

#[test]
fn a_release_passes_on_what_its_thread_has_acquired() {
    let relay = format!(
        "{} red.release.gpu.add.u32 Z, 1",
        until_set("ld.acquire.gpu", "Y")
    );
    let reader = format!(
        "ld.relaxed.gpu.u32 %r1, X; {} ld.u32 %r1, X",
        until_set("ld.acquire.gpu", "Z")
    );
    assert!(!misses_data(
        Apart::Blocks,
        &["st.u32 X, 1; st.release.gpu.u32 Y, 1", &relay, &reader]
    ));
}

#[test]
fn only_a_fence_stops_store_buffering() {
    for (fence, both_miss) in [
        ("", true),
        ("fence.sc.cta;", true),
        ("fence.sc.gpu;", false),
    ] {
        let actor = |mine, other| {
            format!("st.relaxed.gpu.u32 {mine}, 1; {fence} ld.relaxed.gpu.u32 %r1, {other}")
        };
        let seen = outcomes(Apart::Blocks, &[&actor("X", "Y"), &actor("Y", "X")]);
        assert_eq!(seen.contains(&vec![0, 0]), both_miss, "{fence}");
    }
}

#[test]
fn one_location_never_goes_backwards() {
    let writer = "L: add.u32 %r3, %r1, 1; st.relaxed.gpu.u32 X, %r3; ld.u32 %r1, X;
        setp.ne.u32 %p2, %r1, %r3; @%p2 trap; setp.lt.u32 %p2, %r1, 40; @%p2 bra L";
    let reader = |load| {
        format!(
            "L: {load}; setp.lt.u32 %p2, %r2, %r1; @%p2 trap; ld.relaxed.gpu.u32 %r1, X;
        setp.lt.u32 %p2, %r1, %r2; @%p2 trap; setp.lt.u32 %p2, %r1, 40; @%p2 bra L"
        )
    };
    let actors = [
        writer,
        &reader("ld.relaxed.sys.u32 %r2, X"),
        &reader("atom.or.b32 %r2, X, 0"),
    ];
    for apart in [Apart::Blocks, Apart::Warps] {
        assert_eq!(outcomes(apart, &actors), BTreeSet::from([vec![40; 3]]));
    }
}

#[test]
fn vectors_tear_but_their_elements_do_not() {
    let writer = format!(
        "st.volatile.v2.u64 X, {{-1, -1}}; {}",
        until_set("ld.volatile", "Z")
    );
    let reader = "L: ld.volatile.v2.u64 {%d1, %d2}, X; or.b64 %d3, %d1, %d2; setp.eq.u64 %p2, %d3, 0;
        @%p2 bra L; popc.b64 %r1, %d1; popc.b64 %r2, %d2; add.u32 %r1, %r1, %r2; st.volatile.u32 Z, 1";
    assert_eq!(
        outcomes(Apart::Blocks, &[&writer, reader]),
        BTreeSet::from([vec![0, 64], vec![0, 128]])
    );
}

#[test]
fn a_warp_barrier_orders_memory_and_a_shuffle_does_not() {
    for (meet, is_broken) in [
        ("bar.warp.sync 3", false),
        ("shfl.sync.idx.b32 %r3, 0, 0, 31, 3", true),
    ] {
        let (writer, reader) = (
            format!("st.u32 X, 1; {meet}; {meet}"),
            format!("{meet}; ld.u32 %r1, X; {meet}"),
        );
        assert_eq!(
            misses_data(Apart::Lanes, &[&writer, &reader]),
            is_broken,
            "{meet}"
        );
    }
}

const OTHERS_EXIT: &str = "setp.ne.u32 %p1, %t, 0; @%p1 exit; nanosleep.u32 100000;";

/// Each of 64 threads writes a word, and then thread 0 announces them all to the CPU.
/// Says for how many of 20 seeds the CPU found a word missing.
fn records_ahead_of_their_data(before: &str, publish: &str) -> usize {
    let ptx = file(
        "",
        &format!(
            "st.u32 [%mine], 1; {before} setp.ne.u32 %p1, %t, 0; @%p1 bra WAIT; {publish}.u32 [%pinned], 1;
            WAIT: {}",
            until_set("ld.volatile", "[%pinned+64]")
        ),
    );
    let is_early = |&seed: &u64| {
        let gpu = Gpu::new();
        // The observer looks whenever the kernel asks whether to stop, so no timing is involved.
        let missed = std::sync::OnceLock::new();
        gpu.observed(&ptx, [1, 64], weak(seed), || {
            if gpu.pinned.get(0) == 1 {
                missed.get_or_init(|| gpu.device.first(64).contains(&0));
                gpu.pinned.set(16, 1);
            }
        });
        assert_eq!(gpu.device.first(64), [1; 64]);
        missed.into_inner().unwrap()
    };
    (0..20).filter(is_early).count()
}

#[test]
fn a_system_fence_publishes_what_a_barrier_gathered() {
    assert_eq!(
        records_ahead_of_their_data(&format!("{OTHERS_EXIT} bar.sync 0;"), "st.release.sys"),
        0
    );
    assert_eq!(
        records_ahead_of_their_data("bar.sync 0;", "fence.acq_rel.sys; st.relaxed.sys"),
        0
    );
    assert_eq!(
        records_ahead_of_their_data("bar.sync 0;", "st.release.sys"),
        0
    );
    assert_eq!(
        records_ahead_of_their_data("membar.sys; bar.sync 0;", "st.volatile"),
        0
    );
}

#[test]
fn a_missing_fence_before_a_record_is_caught() {
    assert_eq!(
        records_ahead_of_their_data("bar.sync 0;", "st.relaxed.sys"),
        20
    );
}

#[test]
fn device_scope_for_system_scope_is_caught() {
    assert_eq!(
        records_ahead_of_their_data("bar.sync 0;", "fence.acq_rel.gpu; st.relaxed.sys"),
        20
    );
    assert!(records_ahead_of_their_data("bar.sync 0;", "st.release.gpu") >= 10);
}

#[test]
fn a_missing_block_barrier_is_caught() {
    assert_eq!(
        records_ahead_of_their_data(OTHERS_EXIT, "st.release.sys"),
        20
    );
    assert_eq!(records_ahead_of_their_data("", "st.release.sys"), 20);
    assert_eq!(
        records_ahead_of_their_data("bar.warp.sync -1;", "st.release.sys"),
        20
    );
}

#[test]
fn data_from_the_cpu_needs_an_acquire_of_system_scope() {
    for (poll, is_broken) in [
        ("ld.acquire.sys", false),
        ("ld.acquire.gpu", true),
        ("ld.volatile", true),
    ] {
        let body = format!(
            "ld.u32 %r1, [%device]; st.release.sys.u32 [%pinned], 1; {} ld.u32 %r1, [%device]; st.u32 [%device+64], %r1;",
            until_set(poll, "[%pinned+64]")
        );
        let is_stale = |seed| {
            let gpu = Gpu::new();
            gpu.observed(&file("", &body), [1, 1], weak(seed), || {
                if gpu.pinned.get(0) == 1 {
                    gpu.device.set(0, 1);
                    gpu.pinned.set(16, 1);
                }
            });
            gpu.device.get(16) == 0
        };
        assert_eq!((0..20).any(is_stale), is_broken, "{poll}");
    }
}

#[test]
fn concurrent_kernels_synchronise_at_device_scope() {
    // They take turns, each adding to a counter with plain accesses.
    let player = |first| {
        file(
            "",
            &format!(
                "mov.u32 %r3, {first};
        L: ld.acquire.gpu.u32 %r2, [%device+64]; setp.ne.u32 %p1, %r2, %r3; @%p1 bra L;
        ld.u32 %r1, [%device]; add.u32 %r1, %r1, 1; st.u32 [%device], %r1;
        add.u32 %r2, %r2, 1; atom.release.gpu.exch.b32 _, [%device+64], %r2;
        add.u32 %r3, %r3, 2; setp.lt.u32 %p1, %r3, 100; @%p1 bra L;"
            ),
        )
    };
    let gpu = Gpu::new();
    std::thread::scope(|scope| {
        scope.spawn(|| gpu.run(&player(0), [1, 1], weak(1)).unwrap());
        gpu.run(&player(1), [1, 1], weak(2)).unwrap();
    });
    assert_eq!(gpu.device.get(0), 100);
}

#[test]
fn plain_stores_arrive_in_the_end_and_spare_their_neighbours() {
    let ptx = file(
        "",
        &format!(
            "st.u8 [%pinned+1], 7; {}",
            until_set("ld.volatile", "[%pinned+64]")
        ),
    );
    let gpu = Gpu::new();
    gpu.observed(&ptx, [1, 1], weak(0), || match gpu.pinned.get(0) {
        0 => gpu.pinned.set(0, 0x0900_0000),
        word => gpu.pinned.set(16, word & 0xff00),
    });
    assert_eq!(gpu.pinned.get(0), 0x0900_0700);
}

#[test]
fn a_seed_repeats_its_schedule() {
    let ptx = file(
        "",
        "atom.add.u32 %r1, [%device+4096], 1; st.u32 [%mine], %r1; fence.sys;",
    );
    let tickets = |seed| run(&ptx, [6, 40], weak(seed)).device.first(240);
    assert_eq!(tickets(1), tickets(1));
    assert_ne!(tickets(1), tickets(2));
}
