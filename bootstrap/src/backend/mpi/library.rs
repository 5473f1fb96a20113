//! The MPI library that the application has loaded. Nothing here loads or initialises one.
//!
//! There are two binary interfaces. Open MPI's handles are pointers. Those of MPICH, and so of
//! Intel MPI, MVAPICH and Cray's, are integers.

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;

use libloading::os::unix::{Library, RTLD_LAZY};
use nix::libc::RTLD_NOLOAD;

use crate::backend::loaded::{mapped_libraries, symbol};

const MPICH_COMM_WORLD: c_int = 0x4400_0000;
const MPICH_COMM_NULL: c_int = 0x0400_0000;
const MPICH_BYTE: c_int = 0x4c00_010d;

type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;

/// MPI, with handles of type `H`.
#[derive(Clone, Copy)]
pub(super) struct Mpi<H> {
    pub world: H,
    null: H,
    byte: H,
    test_inter: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    rank: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    size: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    iallgather:
        unsafe extern "C" fn(*const c_void, c_int, H, *mut c_void, c_int, H, H, *mut H) -> c_int,
    test: unsafe extern "C" fn(*mut H, *mut c_int, *mut c_void) -> c_int,
    abort: unsafe extern "C" fn(H, c_int) -> c_int,
}

pub(super) enum Running {
    OpenMpi(Mpi<usize>),
    Mpich(Mpi<c_int>),
}

fn loaded() -> Option<Library> {
    let has_mpi = |library: &Library| flag(library, "MPI_Initialized").is_some();
    // An interpreter loads its MPI module privately, out of sight of the whole program's scope.
    let private = || {
        // SAFETY: with RTLD_NOLOAD nothing is loaded, and no constructor runs.
        let open = |path| unsafe { Library::open(Some(&path), RTLD_LAZY | RTLD_NOLOAD) }.ok();
        mapped_libraries("self", "libmpi")
            .into_iter()
            .filter_map(open)
            .find(has_mpi)
    };
    Some(Library::this()).filter(has_mpi).or_else(private)
}

/// Whether MPI is loaded, and `MPI_Init` has not been called.
pub(in crate::backend) fn is_yet_to_start() -> bool {
    loaded().is_some_and(|library| flag(&library, "MPI_Initialized") == Some(false))
}

/// Finds MPI, if it is between `MPI_Init` and `MPI_Finalize`.
pub(super) fn running() -> Result<Running, String> {
    let library = ManuallyDrop::new(loaded().ok_or("this process has not loaded an MPI library")?);
    if flag(&library, "MPI_Initialized") != Some(true) {
        return Err("MPI_Init has not been called".to_owned());
    }
    if flag(&library, "MPI_Finalized") != Some(false) {
        return Err("MPI_Finalize has been called".to_owned());
    }
    // SAFETY: only the addresses are taken.
    let address =
        |name| unsafe { symbol::<*const c_void>(&library, name) }.map(|address| address as usize);
    let running = match address("ompi_mpi_comm_world") {
        Ok(world) => Mpi::new(
            &library,
            world,
            address("ompi_mpi_comm_null")?,
            address("ompi_mpi_byte")?,
        )
        .map(Running::OpenMpi),
        // These names mark MPICH's interface. Guessing would hand another MPI wild handles.
        Err(_)
            if ["MPIR_Dup_fn", "MPIR_Version_string", "MPII_Version_string"]
                .iter()
                .any(|name| address(name).is_ok()) =>
        {
            Mpi::new(&library, MPICH_COMM_WORLD, MPICH_COMM_NULL, MPICH_BYTE).map(Running::Mpich)
        }
        Err(_) => Err(
            "it is neither Open MPI nor compatible with MPICH; use a unique id instead".to_owned(),
        ),
    };
    running.map_err(|cause| format!("cannot use this MPI library: {cause}"))
}

fn flag(library: &Library, name: &str) -> Option<bool> {
    let mut value = 0;
    // SAFETY: both callers name a function that takes `int *` and may be called at any time.
    unsafe { symbol::<Flag>(library, name).ok()?(&mut value) };
    Some(value != 0)
}

fn check(call: &str, code: c_int) -> Result<(), String> {
    if code == 0 {
        Ok(())
    } else {
        Err(format!("{call} failed with code {code}"))
    }
}

impl<H: Copy + Default + PartialEq> Mpi<H> {
    fn new(library: &Library, world: H, null: H, byte: H) -> Result<Self, String> {
        // SAFETY: the fields' types are the declarations in mpi.h, and the library is kept.
        unsafe {
            Ok(Self {
                world,
                null,
                byte,
                test_inter: symbol(library, "MPI_Comm_test_inter")?,
                rank: symbol(library, "MPI_Comm_rank")?,
                size: symbol(library, "MPI_Comm_size")?,
                iallgather: symbol(library, "MPI_Iallgather")?,
                test: symbol(library, "MPI_Test")?,
                abort: symbol(library, "MPI_Abort")?,
            })
        }
    }

    /// # Safety
    /// `handle` is null or a communicator that outlives the result.
    pub unsafe fn communicator(self, handle: H) -> Result<Communicator<H>, String> {
        if handle == self.null || handle == H::default() {
            return Err("the communicator is MPI_COMM_NULL".to_owned());
        }
        let (mut is_inter, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the caller vouches for the handle.
        unsafe {
            check(
                "MPI_Comm_test_inter",
                (self.test_inter)(handle, &mut is_inter),
            )?;
            check("MPI_Comm_rank", (self.rank)(handle, &mut rank))?;
            check("MPI_Comm_size", (self.size)(handle, &mut size))?;
        }
        if is_inter != 0 {
            return Err("the communicator is an intercommunicator; merge it first".to_owned());
        }
        Ok(Communicator {
            mpi: self,
            handle,
            rank,
            size,
        })
    }

    pub fn abort(&self, status: i32) {
        // SAFETY: MPI is running, so its world exists.
        unsafe { (self.abort)(self.world, status) };
    }
}

pub(super) struct Communicator<H> {
    mpi: Mpi<H>,
    handle: H,
    pub rank: c_int,
    pub size: c_int,
}

impl<H: Copy + Default> Communicator<H> {
    /// Gathers equally long blocks. `keep_waiting` is asked between looks; `None` means it said no.
    pub fn all_gather(
        &self,
        mine: Vec<u8>,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Result<Option<Vec<u8>>, String> {
        let (count, byte) = (mine.len() as c_int, self.mpi.byte);
        // A collective cannot be cancelled, so the buffers of an unfinished one are never freed.
        let mut buffers = ManuallyDrop::new((vec![0; mine.len() * self.size as usize], mine));
        let (all, mine) = (buffers.0.as_mut_ptr().cast(), buffers.1.as_ptr().cast());
        let (mut request, mut is_done, mut status) = (H::default(), 0, [0u64; 8]);
        // SAFETY: the buffers have the lengths given, and live until the request is complete.
        check("MPI_Iallgather", unsafe {
            (self.mpi.iallgather)(
                mine,
                count,
                byte,
                all,
                count,
                byte,
                self.handle,
                &mut request,
            )
        })?;
        loop {
            // SAFETY: the request is active, and `status` is larger than any MPI_Status.
            check("MPI_Test", unsafe {
                (self.mpi.test)(&mut request, &mut is_done, status.as_mut_ptr().cast())
            })?;
            if is_done != 0 {
                return Ok(Some(ManuallyDrop::into_inner(buffers).0));
            }
            if !keep_waiting() {
                return Ok(None);
            }
        }
    }
}
