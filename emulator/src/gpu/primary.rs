//! A device's primary context, which the driver's users and the runtime share.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::context::{CONTEXTS, Context};
use super::device::Device;
use crate::error::{Result, require};
use crate::handle::Handle;
use crate::lock;

pub struct Primary {
    pub handle: Handle<Context>,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    retains: usize,
    /// The runtime never lets go.
    runtime: bool,
    /// For the next context to be made.
    flags: u32,
}

impl Primary {
    pub fn new() -> Self {
        Self {
            handle: Handle::fresh(),
            users: Mutex::default(),
        }
    }
}

impl Device {
    /// `None` while it is inactive.
    pub fn primary_context(&self) -> Option<Arc<Context>> {
        CONTEXTS.find(self.primary.handle)
    }

    fn activate(&'static self, users: &Users) -> Arc<Context> {
        self.primary_context()
            .unwrap_or_else(|| Context::create(self.primary.handle, self, users.flags))
    }

    pub fn retain_primary(&'static self) -> Arc<Context> {
        let mut users = lock(&self.primary.users);
        users.retains += 1;
        self.activate(&users)
    }

    pub fn retain_primary_for_runtime(&'static self) -> Arc<Context> {
        let mut users = lock(&self.primary.users);
        users.runtime = true;
        self.activate(&users)
    }

    pub fn release_primary(&self) -> Result {
        let mut users = lock(&self.primary.users);
        require!(
            users.retains > 0,
            InvalidContext,
            "the primary context of {self} is not retained"
        );
        users.retains -= 1;
        if let Some(context) = self
            .primary_context()
            .filter(|_| users.retains == 0 && !users.runtime)
        {
            context.destroy();
        }
        Ok(())
    }

    /// The context stays inactive until it is retained, or the runtime uses it, again.
    pub fn reset_primary(&self) {
        let mut users = lock(&self.primary.users);
        (users.runtime, users.flags) = (false, 0);
        if let Some(context) = self.primary_context() {
            context.destroy();
        }
    }

    pub fn primary_flags(&self) -> u32 {
        match self.primary_context() {
            Some(context) => context.flags.load(Ordering::Relaxed),
            None => lock(&self.primary.users).flags,
        }
    }

    pub fn set_primary_flags(&self, flags: u32) {
        lock(&self.primary.users).flags = flags;
        if let Some(context) = self.primary_context() {
            context.flags.store(flags, Ordering::Relaxed);
        }
    }
}
