//! Host calls between PE 0 and its partner, while any other PEs wait.

use std::time::Duration;

use symheap::{Array, Signal, Slice, World};

use super::Result;
use super::timer::{Case, Run, Timer, expect, timed};

/// The most non-blocking transfers between two quiets.
const WINDOW: usize = 64;

struct Pair<'a> {
    world: &'a World,
    me: usize,
    partner: usize,
    flag: Array<u64>,
}

pub fn run(timer: &mut Timer<'_>) -> Result {
    let world = timer.world;
    let pair = Pair {
        world,
        me: world.my_pe(),
        partner: timer.partner(),
        flag: world.alloc(1)?,
    };
    let most = timer.max_bytes;
    let memory = world.alloc::<u64>(most.max(8 * WINDOW) / 8)?;
    let case = |call, bytes, operations: usize| Case {
        group: "host",
        call,
        bytes,
        operations: operations as u64,
    };
    let window = |bytes: usize| (memory.len() * 8 / bytes).min(WINDOW);

    for bytes in Timer::sizes(most) {
        let remote = memory.slice(..bytes / 8)?;
        timer.measure(case("put+quiet", bytes, 1), |run| pair.put(run, &remote))?;
    }
    for bytes in Timer::sizes(most) {
        let remote = memory.slice(..window(bytes) * bytes / 8)?;
        timer.measure(case("put_nbi", bytes, window(bytes)), |run| {
            pair.put_window(run, &remote, bytes / 8)
        })?;
    }
    for bytes in Timer::sizes(most) {
        let remote = memory.slice(..bytes / 8)?;
        timer.measure(case("get", bytes, 1), |run| pair.get(run, &remote))?;
    }
    for bytes in Timer::sizes(most) {
        let remote = memory.slice(..window(bytes) * bytes / 8)?;
        timer.measure(case("get_nbi", bytes, window(bytes)), |run| {
            pair.get_window(run, &remote, bytes / 8)
        })?;
    }
    for bytes in Timer::sizes(most).filter(|_| pair.partner != 0) {
        let remote = memory.slice(..bytes / 8)?;
        timer.measure(case("put_signal ping-pong", bytes, 2), |run| {
            pair.ping_pong(run, &remote)
        })?;
    }
    timer.measure(case("fetch_add", 8, 1), |run| pair.fetch_add(run))
}

impl Pair<'_> {
    /// Times PE 0 while it does `step` for each iteration.
    fn drive(&self, run: Run, mut step: impl FnMut() -> symheap::Result<()>) -> Result<Duration> {
        let iterations = if self.me == 0 { run.iterations } else { 0 };
        timed(self.world, || (0..iterations).try_for_each(|_| step()))
    }

    /// As [`Self::drive`], for a `step` that puts the words it is given into `remote`.
    fn puts(
        &self,
        run: Run,
        remote: &Slice<'_, u64>,
        step: impl Fn(&[u64]) -> symheap::Result<()>,
    ) -> Result<Duration> {
        let words = run.pattern(0, remote.len());
        let taken = self.drive(run, || step(&words))?;
        if self.me == self.partner {
            expect(&remote.to_vec()?, &words)?;
        }
        Ok(taken)
    }

    /// As [`Self::drive`], for a `step` that gets `remote` into the words it is given.
    fn gets(
        &self,
        run: Run,
        remote: &Slice<'_, u64>,
        step: impl Fn(&mut [u64]) -> symheap::Result<()>,
    ) -> Result<Duration> {
        let mut words = run.pattern(self.me, remote.len());
        remote.write(&words)?;
        words.fill(1);
        let taken = self.drive(run, || step(&mut words))?;
        if self.me == 0 {
            expect(&words, &run.pattern(self.partner, words.len()))?;
        }
        Ok(taken)
    }

    fn put(&self, run: Run, remote: &Slice<'_, u64>) -> Result<Duration> {
        self.puts(run, remote, |words| {
            remote.put(words, self.partner)?;
            self.world.quiet()
        })
    }

    fn put_window(&self, run: Run, remote: &Slice<'_, u64>, len: usize) -> Result<Duration> {
        self.puts(run, remote, |words| {
            self.world.scope(|scope| {
                (remote.chunks(len).zip(words.chunks(len)))
                    .try_for_each(|(to, from)| scope.put(&to, from, self.partner))
            })
        })
    }

    fn get(&self, run: Run, remote: &Slice<'_, u64>) -> Result<Duration> {
        self.gets(run, remote, |words| remote.get(words, self.partner))
    }

    fn get_window(&self, run: Run, remote: &Slice<'_, u64>, len: usize) -> Result<Duration> {
        self.gets(run, remote, |words| {
            self.world.scope(|scope| {
                (remote.chunks(len).zip(words.chunks_mut(len)))
                    .try_for_each(|(from, to)| scope.get(&from, to, self.partner))
            })
        })
    }

    fn ping_pong(&self, run: Run, remote: &Slice<'_, u64>) -> Result<Duration> {
        let (words, flag) = (run.pattern(self.me, remote.len()), self.flag.atomic(0)?);
        let plays = self.me == 0 || self.me == self.partner;
        let other = self.partner - self.me;
        self.flag.write(&[0])?;
        let taken = timed(self.world, || {
            for round in 1..=if plays { run.iterations } else { 0 } {
                let send = || remote.put_signal(&words, &flag, Signal::Set(round), other);
                if self.me == 0 {
                    send()?;
                }
                flag.wait_until(|seen| seen == round)?;
                if self.me != 0 {
                    send()?;
                }
            }
            Ok(())
        })?;
        if plays {
            expect(&remote.to_vec()?, &run.pattern(other, words.len()))?;
        }
        Ok(taken)
    }

    fn fetch_add(&self, run: Run) -> Result<Duration> {
        let (counter, mut last) = (self.flag.atomic(0)?, 0);
        self.flag.write(&[run.stamp])?;
        let taken = self.drive(run, || {
            last = counter.fetch_add(1, self.partner)?;
            Ok(())
        })?;
        if self.me == 0 {
            expect(&[last], &[run.stamp + run.iterations - 1])?;
        }
        Ok(taken)
    }
}
