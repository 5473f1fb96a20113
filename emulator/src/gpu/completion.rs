//! The moment at which a piece of work ends.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::context::Context;
use crate::lock;

#[derive(Clone, Default)]
pub struct Completion(Arc<(Mutex<Option<Instant>>, Condvar)>);

impl Completion {
    pub fn finish(&self) {
        *lock(&self.0.0) = Some(Instant::now());
        self.0.1.notify_all();
    }

    pub fn time(&self) -> Option<Instant> {
        *lock(&self.0.0)
    }

    pub fn is_finished(&self) -> bool {
        self.time().is_some()
    }

    pub fn wait(&self) {
        drop(self.0.1.wait_while(lock(&self.0.0), |time| time.is_none()));
    }

    /// For a stream of `context`, which must drain even if another context's work never ends.
    pub fn wait_unless_failed(&self, context: &Context) {
        let mut time = lock(&self.0.0);
        while time.is_none() && !context.has_failed() {
            let woken = self.0.1.wait_timeout(time, Duration::from_millis(100));
            time = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
