//! Who drives the engine: a waiting caller when there is one, and a thread when there is not.
//!
//! A thread that slept on the sockets would be woken by every packet, and take the caller's
//! core. So while callers drive, it only naps, and looks in between whether they have stopped.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::Epoll;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::engine::Engine;
use crate::{Error, FailureSink, background};

/// Callers count as gone after this long, or after half a nap if that is longer.
const ABSENCE: Duration = Duration::from_micros(100);
/// Naps double from `ABSENCE` up to this, which bounds the delay when callers stop.
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// How often timeouts are checked.
const TICK: Duration = Duration::from_millis(100);

/// The relaxed atomics here are hints: the engine's lock orders everything that matters.
pub struct Shared {
    engine: Mutex<Engine>,
    /// Threads that must have the lock. Pollers, who would starve them, stand back.
    queueing: AtomicU32,
    has_peers: AtomicBool,
    has_failed: AtomicBool,
    /// Nanoseconds from `epoch` to when a caller last attended to the engine.
    attended: AtomicU64,
    epoch: Instant,
    /// Whether the thread will come back only for an event or a tick. Changed under the lock.
    asleep: AtomicBool,
    stopping: AtomicBool,
    alarm: EventFd,
}

impl Shared {
    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn lock(&self) -> MutexGuard<'_, Engine> {
        self.try_lock().unwrap_or_else(|| {
            self.queueing.fetch_add(1, Relaxed);
            let engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
            self.queueing.fetch_sub(1, Relaxed);
            engine
        })
    }

    fn try_lock(&self) -> Option<MutexGuard<'_, Engine>> {
        if self.queueing.load(Relaxed) > 0 {
            return None;
        }
        match self.engine.try_lock() {
            Ok(engine) => Some(engine),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Runs `step` on the engine, and wakes the thread if that leaves it something to do.
    pub fn with_engine<T>(&self, step: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.lock();
        let outcome = step(&mut engine);
        if engine.is_gathering() && self.asleep.swap(false, Relaxed) {
            self.wake();
        }
        self.publish(&engine);
        outcome
    }

    fn publish(&self, engine: &Engine) {
        self.has_peers.store(engine.has_peers(), Relaxed);
        if engine.failure().is_some() && !self.has_failed.swap(true, Relaxed) {
            self.wake();
        }
    }

    fn wake(&self) {
        // It fails only if the counter is full, and then the alarm is ringing already.
        let _ = self.alarm.write(1);
    }

    /// Tells the thread that a caller was here at `time` and is likely to be back.
    pub fn attend(&self, time: Duration) {
        self.attended.store(time.as_nanos() as u64, Relaxed);
    }

    fn was_attended(&self, within: Duration) -> bool {
        self.now() < Duration::from_nanos(self.attended.load(Relaxed)) + within
    }

    /// Drives the engine for a waiting caller, unless another is at it. True if there was work.
    pub fn drive(&self) -> bool {
        // A job that never uses tcp pays no system call for waiting.
        if !self.has_peers.load(Relaxed) {
            return false;
        }
        let worked = self.try_lock().is_some_and(|mut engine| {
            // A caller that comes only now and then must see every socket each time.
            let worked = match self.was_attended(ABSENCE) {
                true => engine.drive_briefly(),
                false => engine.drive(),
            };
            self.publish(&engine);
            worked
        });
        self.attend(self.now());
        worked
    }

    pub fn check(&self) -> Result<(), Error> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        self.lock().failure().cloned().map_or(Ok(()), Err)
    }

    fn run(&self, epoll: &Epoll, sink: FailureSink) {
        let mut sink = Some(sink);
        let (mut nap, mut last_tick) = (ABSENCE, self.now());
        // Pairs with the release in `Progress::drop`.
        while !self.stopping.load(Acquire) {
            let since_tick = self.now() - last_tick;
            // Judged before driving, which may itself keep a caller from its core.
            let is_attended = self.was_attended(ABSENCE.max(nap / 2));
            // A caller that holds the lock is driving, so only a tick is worth queueing for.
            let engine = match is_attended && since_tick < TICK {
                true => self.try_lock(),
                false => Some(self.lock()),
            };
            let mut is_napping = true;
            if let Some(mut engine) = engine {
                engine.drive();
                if since_tick >= TICK {
                    // Time that this process spent stopped is not the peers' silence.
                    engine.tick(since_tick.min(2 * TICK));
                    last_tick += since_tick;
                }
                is_napping = is_attended || self.was_attended(ABSENCE);
                self.asleep.store(!is_napping, Relaxed);
                self.publish(&engine);
            }
            if let Err(error) = self.check()
                && let Some(sink) = sink.take()
            {
                sink(error);
            }
            if is_napping {
                self.sleep(None, nap);
                nap = LONGEST_NAP.min(2 * nap);
            } else {
                self.sleep(Some(epoll), TICK);
                nap = ABSENCE;
            }
        }
    }

    /// Returns early for the alarm, and for an event on `sockets`.
    fn sleep(&self, sockets: Option<&Epoll>, duration: Duration) {
        let alarm = self.alarm.as_fd();
        let mut fds = [alarm, sockets.map_or(alarm, |epoll| epoll.0.as_fd())]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if ppoll(&mut fds, Some(duration.into()), None).is_ok() && fds[0].any() == Some(true) {
            let _ = self.alarm.read();
        }
    }
}

/// Owns the thread. The endpoint and the links share it, and the last of them to go stops it.
pub struct Progress {
    pub shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Progress {
    pub fn start(engine: Engine, epoll: Arc<Epoll>, sink: FailureSink) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            engine: Mutex::new(engine),
            queueing: AtomicU32::new(0),
            has_peers: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            attended: AtomicU64::new(0),
            epoch: Instant::now(),
            asleep: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            alarm: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        });
        let for_thread = shared.clone();
        let thread = background::spawn("symheap-tcp", move || for_thread.run(&epoll, sink));
        Ok(Self {
            shared,
            thread: Some(thread?),
            process: std::process::id(),
        })
    }

    /// A forked child has no thread, and shares its sockets with the parent.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.is_inherited() {
            // The missing thread's reference keeps the engine from being dropped.
            return std::mem::forget(thread);
        }
        // Pairs with the acquire in `Shared::run`.
        self.shared.stopping.store(true, Release);
        self.shared.wake();
        // The failure sink, which runs on the thread, may be what dropped the transport.
        if let Some(thread) = thread.filter(|t| t.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
        self.shared.lock().leave();
    }
}
