//! CUDA's status codes, and the reason that goes with one.

use std::ffi::CStr;
use std::io::Write;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    /// `None` when the code is an ordinary answer, or has been explained before.
    pub reason: Option<String>,
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self { code, reason: None }
    }
}

/// An [`Error`] with a formatted reason.
macro_rules! error {
    ($code:ident, $($reason:tt)+) => {
        $crate::error::Error {
            code: $crate::error::Code::$code,
            reason: Some(format!($($reason)+)),
        }
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {error, require};

/// One write, so that the lines of several processes do not mix.
pub fn print_line(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub struct Names {
    /// `None` for a code that only the runtime has.
    pub driver: Option<&'static CStr>,
    pub runtime: &'static CStr,
    pub description: &'static CStr,
}

macro_rules! codes {
    ($($name:ident $number:literal $driver:tt $runtime:literal $description:literal)+) => {
        /// The driver and the runtime use the same numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($name = $number,)+
        }

        impl Code {
            pub fn from_number(number: i32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)+
                    _ => None,
                }
            }

            pub fn names(self) -> Names {
                match self {
                    $(Self::$name => Names {
                        driver: codes!(@driver $driver),
                        runtime: $runtime,
                        description: $description,
                    },)+
                }
            }
        }
    };
    (@driver -) => { None };
    (@driver $name:literal) => { Some($name) };
}

codes! {
    Success 0 c"CUDA_SUCCESS" c"cudaSuccess" c"no error"
    InvalidValue 1 c"CUDA_ERROR_INVALID_VALUE" c"cudaErrorInvalidValue" c"invalid argument"
    OutOfMemory 2 c"CUDA_ERROR_OUT_OF_MEMORY" c"cudaErrorMemoryAllocation" c"out of memory"
    NotInitialized 3 c"CUDA_ERROR_NOT_INITIALIZED" c"cudaErrorInitializationError"
        c"initialization error"
    Deinitialized 4 c"CUDA_ERROR_DEINITIALIZED" c"cudaErrorCudartUnloading" c"driver shutting down"
    InvalidConfiguration 9 - c"cudaErrorInvalidConfiguration" c"invalid configuration argument"
    InvalidPitch 12 - c"cudaErrorInvalidPitchValue" c"invalid pitch argument"
    InvalidSymbol 13 - c"cudaErrorInvalidSymbol" c"invalid device symbol"
    InvalidDirection 21 - c"cudaErrorInvalidMemcpyDirection" c"invalid copy direction"
    MissingConfiguration 52 - c"cudaErrorMissingConfiguration" c"the launch has no configuration"
    InvalidFunction 98 - c"cudaErrorInvalidDeviceFunction" c"invalid device function"
    NoDevice 100 c"CUDA_ERROR_NO_DEVICE" c"cudaErrorNoDevice" c"no CUDA-capable device is detected"
    InvalidDevice 101 c"CUDA_ERROR_INVALID_DEVICE" c"cudaErrorInvalidDevice"
        c"invalid device ordinal"
    InvalidImage 200 c"CUDA_ERROR_INVALID_IMAGE" c"cudaErrorInvalidKernelImage"
        c"invalid kernel image"
    InvalidContext 201 c"CUDA_ERROR_INVALID_CONTEXT" c"cudaErrorDeviceUninitialized"
        c"invalid device context"
    NoBinary 209 c"CUDA_ERROR_NO_BINARY_FOR_GPU" c"cudaErrorNoKernelImageForDevice"
        c"no kernel image suits the device"
    UnsupportedLimit 215 c"CUDA_ERROR_UNSUPPORTED_LIMIT" c"cudaErrorUnsupportedLimit"
        c"unsupported limit"
    NoPeerAccess 217 c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED" c"cudaErrorPeerAccessUnsupported"
        c"these devices have no peer access"
    InvalidPtx 218 c"CUDA_ERROR_INVALID_PTX" c"cudaErrorInvalidPtx" c"invalid PTX"
    FileNotFound 301 c"CUDA_ERROR_FILE_NOT_FOUND" c"cudaErrorFileNotFound" c"file not found"
    OperatingSystem 304 c"CUDA_ERROR_OPERATING_SYSTEM" c"cudaErrorOperatingSystem"
        c"a system call failed"
    InvalidHandle 400 c"CUDA_ERROR_INVALID_HANDLE" c"cudaErrorInvalidResourceHandle"
        c"invalid resource handle"
    IllegalState 401 c"CUDA_ERROR_ILLEGAL_STATE" c"cudaErrorIllegalState"
        c"not possible in the present state"
    NotFound 500 c"CUDA_ERROR_NOT_FOUND" c"cudaErrorSymbolNotFound" c"named symbol not found"
    NotReady 600 c"CUDA_ERROR_NOT_READY" c"cudaErrorNotReady" c"device not ready"
    IllegalAddress 700 c"CUDA_ERROR_ILLEGAL_ADDRESS" c"cudaErrorIllegalAddress"
        c"an illegal memory access was encountered"
    OutOfResources 701 c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" c"cudaErrorLaunchOutOfResources"
        c"the launch needs too many resources"
    PeerAlreadyEnabled 704 c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED"
        c"cudaErrorPeerAccessAlreadyEnabled"
        c"peer access is already enabled"
    PeerNotEnabled 705 c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED" c"cudaErrorPeerAccessNotEnabled"
        c"peer access is not enabled"
    ContextDestroyed 709 c"CUDA_ERROR_CONTEXT_IS_DESTROYED" c"cudaErrorContextIsDestroyed"
        c"context is destroyed"
    Assert 710 c"CUDA_ERROR_ASSERT" c"cudaErrorAssert" c"device-side assert triggered"
    AlreadyRegistered 712 c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"
        c"cudaErrorHostMemoryAlreadyRegistered"
        c"the host memory is already registered"
    NotRegistered 713 c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED" c"cudaErrorHostMemoryNotRegistered"
        c"the host memory is not registered"
    StackError 714 c"CUDA_ERROR_HARDWARE_STACK_ERROR" c"cudaErrorHardwareStackError"
        c"hardware stack error"
    IllegalInstruction 715 c"CUDA_ERROR_ILLEGAL_INSTRUCTION" c"cudaErrorIllegalInstruction"
        c"illegal instruction"
    Misaligned 716 c"CUDA_ERROR_MISALIGNED_ADDRESS" c"cudaErrorMisalignedAddress"
        c"misaligned address"
    InvalidAddressSpace 717 c"CUDA_ERROR_INVALID_ADDRESS_SPACE" c"cudaErrorInvalidAddressSpace"
        c"the operation is not allowed in this address space"
    LaunchFailed 719 c"CUDA_ERROR_LAUNCH_FAILED" c"cudaErrorLaunchFailure"
        c"unspecified launch failure"
    CooperativeTooLarge 720 c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE"
        c"cudaErrorCooperativeLaunchTooLarge"
        c"too many blocks in cooperative launch"
    NotPermitted 800 c"CUDA_ERROR_NOT_PERMITTED" c"cudaErrorNotPermitted"
        c"operation not permitted"
    NotSupported 801 c"CUDA_ERROR_NOT_SUPPORTED" c"cudaErrorNotSupported"
        c"operation not supported"
    CaptureUnsupported 900 c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"
        c"cudaErrorStreamCaptureUnsupported"
        c"not permitted during stream capture"
    CaptureInvalidated 901 c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"
        c"cudaErrorStreamCaptureInvalidated"
        c"an earlier error spoilt the capture"
    CaptureMerge 902 c"CUDA_ERROR_STREAM_CAPTURE_MERGE" c"cudaErrorStreamCaptureMerge"
        c"two captures would merge"
    CaptureUnmatched 903 c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED" c"cudaErrorStreamCaptureUnmatched"
        c"the capture began in another stream"
    CaptureUnjoined 904 c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED" c"cudaErrorStreamCaptureUnjoined"
        c"the capture has unjoined work"
    CaptureIsolation 905 c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION" c"cudaErrorStreamCaptureIsolation"
        c"a dependency would cross the capture's boundary"
    CaptureImplicit 906 c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT" c"cudaErrorStreamCaptureImplicit"
        c"the legacy stream would depend on a capture"
    CapturedEvent 907 c"CUDA_ERROR_CAPTURED_EVENT" c"cudaErrorCapturedEvent"
        c"the event was recorded in a capture"
    CaptureWrongThread 908 c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD"
        c"cudaErrorStreamCaptureWrongThread"
        c"the capture began in another thread"
    GraphUpdateFailed 910 c"CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE" c"cudaErrorGraphExecUpdateFailure"
        c"the graph could not be updated"
    Unknown 999 c"CUDA_ERROR_UNKNOWN" c"cudaErrorUnknown" c"unknown error"
}

impl Code {
    /// What the driver says where the runtime has a more exact code.
    pub fn for_driver(self) -> Self {
        match self {
            Self::InvalidSymbol => Self::NotFound,
            Self::InvalidFunction => Self::InvalidHandle,
            _ if self.names().driver.is_none() => Self::InvalidValue,
            _ => self,
        }
    }
}
