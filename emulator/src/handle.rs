//! The opaque handles that C holds. None is ever reused, so a stale one is always caught.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::error::{Result, error};
use crate::lock;

/// A number that is unique in the process, and is no address that the process can have.
pub fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0x0e00_0000_0000_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

#[repr(transparent)]
pub struct Handle<T>(pub u64, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub const NULL: Self = Self::from_raw(0);

    pub const fn from_raw(raw: u64) -> Self {
        Self(raw, PhantomData)
    }

    pub fn fresh() -> Self {
        Self::from_raw(unique_id())
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// The live objects of one kind.
pub struct Table<T> {
    noun: &'static str,
    entries: Mutex<BTreeMap<u64, Arc<T>>>,
}

impl<T> Table<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self {
            noun,
            entries: Mutex::new(BTreeMap::new()),
        }
    }

    pub fn add(&self, object: impl Into<Arc<T>>) -> Handle<T> {
        let handle = Handle::fresh();
        self.set(handle, object.into());
        handle
    }

    /// The handle of an object that is the `same`, adding this one if there is none.
    pub fn intern(&self, object: impl Into<Arc<T>>, same: impl Fn(&T, &T) -> bool) -> Handle<T> {
        let object = object.into();
        let mut entries = lock(&self.entries);
        let known = entries.iter().find(|(_, other)| same(other, &object));
        let raw = known.map_or_else(unique_id, |(raw, _)| *raw);
        entries.entry(raw).or_insert(object);
        Handle::from_raw(raw)
    }

    pub fn set(&self, handle: Handle<T>, object: Arc<T>) {
        lock(&self.entries).insert(handle.0, object);
    }

    pub fn find(&self, handle: Handle<T>) -> Option<Arc<T>> {
        lock(&self.entries).get(&handle.0).cloned()
    }

    pub fn get(&self, handle: Handle<T>) -> Result<Arc<T>> {
        self.find(handle)
            .ok_or_else(|| error!(InvalidHandle, "{:#x} is not a live {}", handle.0, self.noun))
    }

    pub fn remove(&self, handle: Handle<T>) -> Result<Arc<T>> {
        let object = self.get(handle)?;
        lock(&self.entries).remove(&handle.0);
        Ok(object)
    }

    pub fn remove_where(&self, doomed: impl Fn(&T) -> bool) {
        lock(&self.entries).retain(|_, object| !doomed(object));
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.entries).values().cloned().collect()
    }
}
