//! What nvcc's start-up code calls: it ties a program's host symbols to their device code.
//!
//! These run before `main` and after it, so they touch no device.

use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use super::call::Call;
use super::pointer::{Out, Text};
use crate::error::{Result, error};
use crate::gpu::device;
use crate::gpu::function::{Function, KERNELS, Kernel};
use crate::gpu::image::Image;
use crate::gpu::library::{LIBRARIES, Library};
use crate::handle::Handle;
use crate::lock;
use crate::memory::region::{Kind, Region};
use crate::memory::space;

static SYMBOLS: Mutex<Vec<Symbol>> = Mutex::new(Vec::new());

#[derive(Clone)]
struct Symbol {
    /// The address by which the host knows it.
    host: u64,
    library: Handle<Library>,
    target: Target,
}

#[derive(Clone)]
enum Target {
    Kernel(Handle<Kernel>),
    Variable(String),
    /// With the host's pointer to it.
    Managed(String, Out<u64>),
}

// SAFETY: the one pointer is to a static of the program, not to anything of a thread's.
unsafe impl Send for Target {}

fn target(host: u64) -> Option<(Handle<Library>, Target)> {
    let symbols = lock(&SYMBOLS);
    let symbol = symbols.iter().find(|symbol| symbol.host == host)?;
    Some((symbol.library, symbol.target.clone()))
}

/// The kernel of a `__global__` function's host address.
pub fn kernel(host: u64) -> Result<Handle<Kernel>> {
    match target(host) {
        Some((_, Target::Kernel(kernel))) => Ok(kernel),
        _ => Err(error!(
            InvalidFunction,
            "{host:#x} is not a __global__ function"
        )),
    }
}

/// The current device's copy of a variable.
pub fn variable(call: Call, host: u64) -> Result<Arc<Region>> {
    let context = call.context()?;
    match target(host) {
        Some((library, Target::Variable(name) | Target::Managed(name, _))) => {
            let region = LIBRARIES.get(library)?.module(&context)?.variable(&name);
            region.map_err(|_| error!(InvalidSymbol, "the device code has no variable {name}"))
        }
        _ => space::starting_at(host, &[Kind::ManagedVariable]).ok_or_else(|| {
            error!(
                InvalidSymbol,
                "{host:#x} is not a __device__ or __constant__ variable"
            )
        }),
    }
}

fn register(library: Handle<Library>, host: u64, target: Target) {
    lock(&SYMBOLS).push(Symbol {
        host,
        library,
        target,
    });
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(image: Image) -> Handle<Library> {
    LIBRARIES.add(Library::new(image.files()))
}

/// Points the host's `__managed__` variables at their memory, before the first use of one.
#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule(library: Handle<Library>) -> c_char {
    let call = Call::new("__cudaInitModule", "");
    let status = call.run(&|| {
        let module = LIBRARIES.get(library)?.module(&call.context()?)?;
        for symbol in lock(&SYMBOLS)
            .iter()
            .filter(|symbol| symbol.library == library)
        {
            if let Target::Managed(name, pointer) = &symbol.target {
                pointer.set(module.variable(name)?.start)?;
            }
        }
        Ok(())
    });
    (status == 0) as c_char
}

// nvcc passes further arguments, which the PTX makes needless.
export!(
    fn __cudaRegisterFunction(_: Call, library: Handle<Library>, host: u64, name: Text) {
        let kernel = KERNELS.add(Kernel {
            library: LIBRARIES.get(library)?,
            name: name.get()?,
        });
        register(library, host, Target::Kernel(kernel));
    }

    fn __cudaRegisterVar(_: Call, library: Handle<Library>, host: u64, name: Text) {
        register(library, host, Target::Variable(name.get()?));
    }

    fn __cudaRegisterManagedVar(_: Call, library: Handle<Library>, pointer: Out<u64>, name: Text) {
        register(
            library,
            pointer.address(),
            Target::Managed(name.get()?, pointer),
        );
    }

    fn __cudaRegisterFatBinaryEnd(_: Call, library: Handle<Library>) {
        LIBRARIES.get(library)?;
    }

    fn __cudaUnregisterFatBinary(_: Call, library: Handle<Library>) {
        // A forked child runs this at exit, and may have inherited locks that nobody will release.
        if device::is_forked() {
            return Ok(());
        }
        lock(&SYMBOLS).retain(|symbol| symbol.library != library);
        LIBRARIES.remove(library)?.unload();
    }

    #[also(__cudaGetKernel)]
    fn cudaGetKernel(_: Call, result: Out<Handle<Kernel>>, host: u64) {
        result.set(kernel(host)?)?;
    }

    fn cudaGetFuncBySymbol(call: Call, result: Out<Handle<Function>>, host: u64) {
        result.set(
            KERNELS
                .get(kernel(host)?)?
                .function(&call.context()?)?
                .handle(),
        )?;
    }

    fn cudaGetSymbolAddress(call: Call, address: Out<u64>, host: u64) {
        address.set(variable(call, host)?.start)?;
    }

    fn cudaGetSymbolSize(call: Call, len: Out<u64>, host: u64) {
        len.set(variable(call, host)?.len)?;
    }
);
