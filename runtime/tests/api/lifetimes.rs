//! Drops, forgets, panics and failures: none may hang, or touch memory that is not ours.

use std::panic::{AssertUnwindSafe, catch_unwind};

use symheap::ErrorKind::{InvalidArgument, InvalidState, JobFailed, OutOfMemory};
use symheap::{Result, Signal};

use crate::{TRANSPORTS, assert_error, job, on_each_transport};

const MIB: usize = 1 << 20;

#[test]
fn memory_is_used_again_only_when_every_pe_has_dropped_it() {
    job(2, "shm").env("SYMHEAP_HEAP_SIZE", "8M").run(|world| {
        let me = world.my_pe();
        let mut arrays = [
            Some(world.alloc::<u8>(3 * MIB)?),
            Some(world.alloc(3 * MIB)?),
        ];
        arrays[me] = None;
        assert_error(
            world.alloc::<u8>(3 * MIB),
            OutOfMemory,
            &["SYMHEAP_HEAP_SIZE"],
        );
        assert_error(
            world.alloc::<u64>(usize::MAX),
            OutOfMemory,
            &["World::alloc"],
        );

        // The other PE has dropped this array, and has made another since.
        let small = world.alloc::<u8>(MIB)?;
        arrays[1 - me]
            .as_ref()
            .unwrap()
            .put(&vec![1; 3 * MIB], 1 - me)?;
        world.barrier()?;
        assert!(small.to_vec()? == vec![0; MIB]);

        arrays[1 - me] = None;
        for _ in 0..20 {
            let again = world.alloc::<u8>(6 * MIB)?;
            assert!(again.to_vec()? == vec![0; 6 * MIB]);
            again.put_one(5, 1, me)?;
        }
        if me == 0 {
            std::mem::forget(small);
        } else {
            drop(small);
        }
        assert_error(world.alloc::<u8>(8 * MIB), OutOfMemory, &[]);
        Ok(())
    });
}

#[test]
fn a_scope_completes_its_transfers_when_it_panics_or_fails() {
    on_each_transport(2, |world| {
        let (array, other) = (world.alloc::<u8>(32 * MIB)?, 1 - world.my_pe());
        array.write(&vec![7; array.len()])?;
        world.barrier()?;
        for panics in [true, false] {
            let mut buffer = vec![0; array.len()];
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                world.scope(|scope| {
                    scope.get(&array, &mut buffer, other)?;
                    assert!(!panics, "on purpose");
                    scope.put(&array, &[0], other)
                })
            }));
            assert_eq!(buffer.last(), Some(&7));
            assert_eq!(
                outcome.map(|result| result.is_err()).ok(),
                (!panics).then_some(true)
            );
        }
        Ok(())
    });
}

#[test]
fn a_pe_that_panics_or_exits_ends_the_waits_of_the_others() {
    let wait_for_pe_1 = |world: &symheap::World, leave: fn(&symheap::World)| -> Result<()> {
        let flags = world.alloc::<u64>(1)?;
        if world.my_pe() == 1 {
            flags.wait_all(|ready| ready == 1)?;
            leave(world);
        }
        flags.put(&[1], 1)?;
        assert_error(flags.atomic(0)?.wait_until(|_| false), JobFailed, &["PE 1"]);
        assert_error(flags.put(&[1], 1), JobFailed, &["PE 1"]);
        println!("PE 0 was told");
        world.quiet()
    };
    for transport in TRANSPORTS {
        let job = job(2, transport);
        job.fails_with("PE 0 was told", |world| {
            wait_for_pe_1(world, |_| panic!("on purpose"))
        });
        job.fails_with("PE 0 was told", |world| {
            wait_for_pe_1(world, |world| world.exit(3))
        });
    }
}

/// With no launcher this process is a job of one PE. No other test here calls `init` itself.
#[test]
fn handles_outlive_their_job_harmlessly() -> Result<()> {
    let first = symheap::init()?;
    assert_error(symheap::init(), InvalidState, &["init"]);
    let (old, team) = (first.alloc::<u64>(1)?, first.split(0..1, 1)?.unwrap());
    first.finalize()?;
    assert_error(old.put(&[1], 0), InvalidState, &["after finalize"]);
    assert_error(old.atomic(0)?.wait_until(|_| false), InvalidState, &[]);
    assert_error(team.barrier(), InvalidState, &["Team::barrier"]);

    let second = symheap::init()?;
    let new = second.alloc::<u64>(1)?;
    for outcome in [
        new.put(&old, 0),
        new.put_signal(&[1], &old.atomic(0)?, Signal::Set(1), 0),
        second.scope(|scope| scope.get(&old, &new, 0)),
        second.broadcast(&old, 0),
    ] {
        assert_error(outcome, InvalidArgument, &["job that has ended"]);
    }
    drop((old, team, second));
    assert_error(new.to_vec(), JobFailed, &["PE 0", "without finalize"]);
    Ok(())
}
