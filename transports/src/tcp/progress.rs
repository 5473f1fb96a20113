//! Shares the engine between waiting callers and the thread that drives it when there are none.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::Epoll;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::engine::Engine;
use super::socket::SocketSet;
use crate::serving::{Handoff, Service, ServiceThread};
use crate::{Error, FailureSink};

/// How often timeouts are checked.
const TICK: Duration = Duration::from_millis(100);

/// The relaxed atomics here are hints: the engine's lock orders everything that matters.
pub struct Shared {
    engine: Mutex<Engine>,
    /// Threads that must have the lock. Pollers, who would starve them, stand back.
    queueing: AtomicU32,
    has_peers: AtomicBool,
    has_failed: AtomicBool,
    pub handoff: Handoff,
    /// Whether the thread will come back only for an event or a tick. Changed under the lock.
    asleep: AtomicBool,
    wakeup: EventFd,
    sockets: Arc<SocketSet>,
    sink: FailureSink,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Engine> {
        self.try_lock().unwrap_or_else(|| {
            self.queueing.fetch_add(1, Relaxed);
            let engine = symheap_process::lock(&self.engine);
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

    /// Drives the engine for a waiting caller, unless another is at it. True if there was work.
    pub fn drive(&self) -> bool {
        // A job that never uses tcp pays no system call for waiting.
        if !self.has_peers.load(Relaxed) {
            return false;
        }
        let worked = self.try_lock().is_some_and(|mut engine| {
            // A caller that comes only now and then must see every socket each time.
            let worked = match self.handoff.has_caller() {
                true => engine.drive_briefly(),
                false => engine.drive(),
            };
            self.publish(&engine);
            worked
        });
        self.handoff.note_caller(self.handoff.now());
        worked
    }

    pub fn check(&self) -> Result<(), Error> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        self.lock().failure().cloned().map_or(Ok(()), Err)
    }

    /// Returns early for the wakeup, and for an event on `sockets`.
    fn wait(&self, sockets: Option<&Epoll>, duration: Duration) {
        let wakeup = self.wakeup.as_fd();
        let mut fds = [wakeup, sockets.map_or(wakeup, |epoll| epoll.0.as_fd())]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if ppoll(&mut fds, Some(duration.into()), None).is_ok() && fds[0].any() == Some(true) {
            let _ = self.wakeup.read();
        }
    }
}

#[derive(Default)]
pub struct ThreadState {
    last_tick: Duration,
    has_reported: bool,
}

impl Service for Shared {
    type Local = ThreadState;

    fn handoff(&self) -> &Handoff {
        &self.handoff
    }

    fn serve_on_thread(&self, state: &mut ThreadState, had_caller: bool) -> bool {
        let since_tick = self.handoff.now() - state.last_tick;
        // A caller that holds the lock is driving, so only a tick is worth queueing for.
        let engine = match had_caller && since_tick < TICK {
            true => self.try_lock(),
            false => Some(self.lock()),
        };
        let mut has_caller = true;
        if let Some(mut engine) = engine {
            engine.drive();
            if since_tick >= TICK {
                // Time that this process spent stopped is not the peers' silence.
                engine.tick(since_tick.min(2 * TICK));
                state.last_tick += since_tick;
            }
            has_caller = had_caller || self.handoff.has_caller();
            self.asleep.store(!has_caller, Relaxed);
            self.publish(&engine);
        }
        if !state.has_reported
            && let Err(error) = self.check()
        {
            state.has_reported = true;
            (self.sink)(error);
        }
        has_caller
    }

    fn nap(&self, time: Duration) {
        self.wait(None, time);
    }

    fn sleep(&self, _: &mut ThreadState) {
        self.wait(Some(&self.sockets.epoll), TICK);
    }

    fn wake(&self) {
        // It fails only if the counter is full, and then a wake-up is on its way.
        let _ = self.wakeup.write(1);
    }
}

/// The NIC and the links share it, and the last of them to go stops the thread.
pub struct Progress {
    pub shared: Arc<Shared>,
    thread: ServiceThread<Shared>,
}

impl Progress {
    pub fn start(
        engine: Engine,
        sockets: Arc<SocketSet>,
        sink: FailureSink,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            engine: Mutex::new(engine),
            queueing: AtomicU32::new(0),
            has_peers: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            handoff: Handoff::default(),
            asleep: AtomicBool::new(false),
            wakeup: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            sockets,
            sink,
        });
        let thread = ServiceThread::start("symheap-tcp", shared.clone())?;
        Ok(Self { shared, thread })
    }

    pub fn is_inherited(&self) -> bool {
        self.thread.is_inherited()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        // In a forked child, the missing thread's reference keeps the engine from being dropped.
        if !self.is_inherited() {
            self.thread.stop();
            self.shared.lock().leave();
        }
    }
}
