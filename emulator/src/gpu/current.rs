//! Each thread's stack of contexts.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::context::{CONTEXTS, Context};
use super::device::{self, Device};
use crate::error::{Result, error};
use crate::handle::Handle;

thread_local! {
    // Never dropped: `atexit` handlers call CUDA after thread-local destructors have run.
    static STACK: RefCell<ManuallyDrop<Vec<Handle<Context>>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub fn handle() -> Option<Handle<Context>> {
    STACK.with_borrow(|stack| stack.last().copied())
}

pub fn push(handle: Handle<Context>) {
    STACK.with_borrow_mut(|stack| stack.push(handle));
}

pub fn pop() -> Option<Handle<Context>> {
    STACK.with_borrow_mut(|stack| stack.pop())
}

pub fn replace(handle: Handle<Context>) {
    pop();
    push(handle);
}

pub fn for_driver() -> Result<Arc<Context>> {
    let handle =
        handle().ok_or_else(|| error!(InvalidContext, "this thread has no current context"))?;
    CONTEXTS.find(handle).ok_or_else(|| {
        error!(
            ContextDestroyed,
            "this thread's context has been destroyed or reset"
        )
    })
}

/// The device that the runtime would use. Makes no context.
pub fn runtime_device() -> Result<&'static Device> {
    let devices = device::all()?;
    let Some(handle) = handle() else {
        return Ok(&devices[0]);
    };
    match devices
        .iter()
        .find(|device| device.primary.handle == handle)
    {
        Some(device) => Ok(device),
        None => Ok(for_driver()?.device),
    }
}

/// The current context, or else the primary one of the thread's device.
pub fn for_runtime() -> Result<Arc<Context>> {
    let device = runtime_device()?;
    if handle().is_some_and(|handle| handle != device.primary.handle) {
        return for_driver();
    }
    replace(device.primary.handle);
    Ok(device.retain_primary_for_runtime())
}
