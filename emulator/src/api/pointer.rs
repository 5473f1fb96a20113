//! Pointers from C. Only a call from C can make one, and its caller vouches for it, unless it
//! is null; so using one is safe.

use std::ffi::{CStr, c_char, c_void};

use symheap_ptx::Kernel;

use crate::error::{Result, error, require};

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// One value, or the first of several.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A string that ends with a zero byte.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> u64 {
        self.0 as u64
    }

    pub fn set(self, value: T) -> Result {
        self.set_at(0, value)
    }

    /// For a result that the caller may leave out.
    pub fn offer(self, value: T) {
        let _ = self.set(value);
    }

    /// `index` is below the count that came with the pointer.
    pub fn set_at(self, index: usize, value: T) -> Result {
        require!(
            !self.is_null(),
            InvalidValue,
            "the pointer for a result is null"
        );
        // SAFETY: the caller's promise.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    pub fn as_in(self) -> In<T> {
        In(self.0)
    }
}

impl Out<c_void> {
    /// For a `void *` whose type another argument decides.
    pub fn cast<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits, and a zero byte.
    pub fn set_text(self, capacity: i32, text: &str) -> Result {
        require!(
            capacity > 0,
            InvalidValue,
            "the buffer's length is {capacity}"
        );
        let bytes = text.bytes().take(capacity as usize - 1).chain([0]);
        bytes
            .enumerate()
            .try_for_each(|(index, byte)| self.set_at(index, byte))
    }
}

impl<T> In<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> u64 {
        self.0 as u64
    }
}

impl<T: Copy> In<T> {
    pub fn get(self) -> Result<T> {
        self.get_at(0)
    }

    /// `index` is below the count that came with the pointer.
    pub fn get_at(self, index: usize) -> Result<T> {
        require!(!self.is_null(), InvalidValue, "a pointer to input is null");
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn to_vec(self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.get_at(index)).collect()
    }
}

impl In<c_void> {
    /// For a `void *` whose type another argument decides.
    pub fn cast<T>(self) -> In<T> {
        In(self.0.cast())
    }
}

/// The arguments of a launch: a pointer to each.
pub type Arguments = In<In<u8>>;

impl Arguments {
    pub fn pack(self, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut packed = vec![0; kernel.parameter_bytes];
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            let bytes = self
                .get_at(index)
                .and_then(|argument| argument.to_vec(parameter.size));
            let bytes = bytes.map_err(|_| {
                error!(
                    InvalidValue,
                    "kernel {}: argument {index} is missing", kernel.name
                )
            })?;
            packed[parameter.offset..][..parameter.size].copy_from_slice(&bytes);
        }
        Ok(packed)
    }
}

impl Text {
    pub fn get(self) -> Result<String> {
        require!(!self.0.is_null(), InvalidValue, "a name is null");
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }
            .to_string_lossy()
            .into_owned())
    }
}

/// A pointer that is only handed back to C, perhaps on another thread.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct UserData(usize);
