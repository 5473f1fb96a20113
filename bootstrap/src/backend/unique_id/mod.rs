//! Start-up from an id that the program carries from one process to the others.

use crate::{Error, Options};

/// Names a job that has yet to form.
#[derive(Clone, Copy, Debug)]
pub struct UniqueId(pub [u8; 128]);

impl UniqueId {
    /// Makes an id.
    pub fn create(_: &Options) -> Result<Self, Error> {
        Err(Error::Setup(
            "only `symheap run` can start a job so far".to_owned(),
        ))
    }
}
