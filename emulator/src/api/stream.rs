//! Streams, host functions and waits on memory.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::call::{Call, IN_HOST_FUNCTION, require_flags};
use super::pointer::{Out, UserData};
use crate::error::{Code, Result, error};
use crate::gpu::attributes::STREAM_PRIORITIES;
use crate::gpu::capture;
use crate::gpu::context::Context;
use crate::gpu::stream::{Role, STREAMS, Stream};
use crate::handle::Handle;
use crate::memory::buffer::Word;

const NON_BLOCKING: u32 = 1;
const POLL_INTERVAL: Duration = Duration::from_micros(50);

type HostFunction = Option<extern "C" fn(UserData)>;
type Callback = Option<extern "C" fn(Handle<Stream>, i32, UserData)>;

fn create(call: Call, result: Out<Handle<Stream>>, flags: u32, priority: i32) -> Result {
    let context = call.context()?;
    require_flags(flags, NON_BLOCKING.into())?;
    let role = if flags == NON_BLOCKING {
        Role::NonBlocking
    } else {
        Role::Blocking
    };
    let (least, greatest) = STREAM_PRIORITIES;
    result.set(STREAMS.add(Stream::new(context, role, priority.clamp(greatest, least))))
}

fn as_host_function(context: &Context, function: impl FnOnce()) {
    context.flush_printed();
    IN_HOST_FUNCTION.set(true);
    function();
    IN_HOST_FUNCTION.set(false);
}

fn write_value(call: Call, stream: Handle<Stream>, word: Word, value: u64, flags: u32) -> Result {
    require_flags(flags, 1)?;
    call.stream(stream)?.enqueue(Arc::new(move || {
        word.write(value);
        Ok(())
    }))
}

fn wait_value(
    call: Call,
    stream: Handle<Stream>,
    address: u64,
    width: u64,
    value: u64,
    flags: u32,
) -> Result {
    let (stream, word) = (call.stream(stream)?, Word::new(address, width)?);
    require_flags(flags, 3)?;
    // At the top of 64 bits, a narrow word wraps and is signed as a wide one is.
    let shift = 64 - 8 * width;
    let satisfied = move |seen: u64| match flags {
        0 => (seen.wrapping_sub(value) << shift) as i64 >= 0,
        1 => seen == value,
        2 => seen & value != 0,
        _ => !(seen | value) << shift != 0,
    };
    let context = stream.context.clone();
    stream.enqueue(Arc::new(move || {
        while !satisfied(word.read()) && !context.has_failed() {
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }))
}

export!(
    fn cudaStreamCreate(call: Call, result: Out<Handle<Stream>>) {
        create(call, result, 0, 0)?;
    }

    #[also(cudaStreamCreateWithFlags)]
    fn cuStreamCreate(call: Call, result: Out<Handle<Stream>>, flags: u32) {
        create(call, result, flags, 0)?;
    }

    #[also(cudaStreamCreateWithPriority)]
    fn cuStreamCreateWithPriority(
        call: Call,
        result: Out<Handle<Stream>>,
        flags: u32,
        priority: i32,
    ) {
        create(call, result, flags, priority)?;
    }

    // Queued work still runs.
    #[also(cudaStreamDestroy)]
    fn cuStreamDestroy_v2(call: Call, stream: Handle<Stream>) {
        call.devices()?;
        let stream = STREAMS.remove(stream)?;
        capture::abandon(&stream);
        stream.context.check()?;
    }

    #[also(cudaStreamSynchronize)]
    #[per_thread("_ptsz")]
    fn cuStreamSynchronize(call: Call, stream: Handle<Stream>) {
        call.stream_in_any_state(stream)?.synchronize()?;
    }

    #[also(cudaStreamQuery)]
    #[per_thread("_ptsz")]
    fn cuStreamQuery(call: Call, stream: Handle<Stream>) {
        if !call.stream(stream)?.is_finished()? {
            // The caller is probably spinning, on a core that the kernel needs.
            thread::yield_now();
            return Err(Code::NotReady.into());
        }
    }

    #[also(cudaStreamGetFlags)]
    #[per_thread("_ptsz")]
    fn cuStreamGetFlags(call: Call, stream: Handle<Stream>, flags: Out<u32>) {
        flags.set((call.stream(stream)?.role == Role::NonBlocking).into())?;
    }

    #[also(cudaStreamGetPriority)]
    #[per_thread("_ptsz")]
    fn cuStreamGetPriority(call: Call, stream: Handle<Stream>, priority: Out<i32>) {
        priority.set(call.stream(stream)?.priority)?;
    }

    #[also(cudaStreamGetId)]
    #[per_thread("_ptsz")]
    fn cuStreamGetId(call: Call, stream: Handle<Stream>, id: Out<u64>) {
        id.set(call.stream(stream)?.id)?;
    }

    #[also(cudaStreamGetDevice)]
    #[per_thread("_ptsz")]
    fn cuStreamGetDevice(call: Call, stream: Handle<Stream>, device: Out<i32>) {
        device.set(call.stream(stream)?.context.device.ordinal as i32)?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamGetCtx(call: Call, stream: Handle<Stream>, context: Out<Handle<Context>>) {
        context.set(call.stream(stream)?.context.handle)?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamGetCtx_v2(
        call: Call,
        stream: Handle<Stream>,
        context: Out<Handle<Context>>,
        green_context: Out<usize>,
    ) {
        context.offer(call.stream(stream)?.context.handle);
        green_context.offer(0);
    }

    #[also(cudaLaunchHostFunc)]
    #[per_thread("_ptsz")]
    fn cuLaunchHostFunc(
        call: Call,
        stream: Handle<Stream>,
        function: HostFunction,
        data: UserData,
    ) {
        let stream = call.stream(stream)?;
        let function = function.ok_or_else(|| error!(InvalidValue, "the function is null"))?;
        let context = stream.context.clone();
        stream.enqueue(Arc::new(move || {
            as_host_function(&context, || function(data));
            Ok(())
        }))?;
    }

    #[also(cudaStreamAddCallback)]
    #[per_thread("_ptsz")]
    fn cuStreamAddCallback(
        call: Call,
        handle: Handle<Stream>,
        callback: Callback,
        data: UserData,
        flags: u32,
    ) {
        let stream = call.stream(handle)?;
        require_flags(flags, 0)?;
        let callback = callback.ok_or_else(|| error!(InvalidValue, "the callback is null"))?;
        capture::forbid_in_stream(&stream)?;
        let context = stream.context.clone();
        stream.submit(Vec::new(), move || {
            let status = context
                .check()
                .map_or_else(|error| error.code, |()| Code::Success);
            as_host_function(&context, || callback(handle, status as i32, data));
        })?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamWriteValue32_v2(
        call: Call,
        stream: Handle<Stream>,
        address: u64,
        value: u32,
        flags: u32,
    ) {
        write_value(call, stream, Word::new(address, 4)?, value.into(), flags)?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamWriteValue64_v2(
        call: Call,
        stream: Handle<Stream>,
        address: u64,
        value: u64,
        flags: u32,
    ) {
        write_value(call, stream, Word::new(address, 8)?, value, flags)?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamWaitValue32_v2(
        call: Call,
        stream: Handle<Stream>,
        address: u64,
        value: u32,
        flags: u32,
    ) {
        wait_value(call, stream, address, 4, value.into(), flags)?;
    }

    #[per_thread("_ptsz")]
    fn cuStreamWaitValue64_v2(
        call: Call,
        stream: Handle<Stream>,
        address: u64,
        value: u64,
        flags: u32,
    ) {
        wait_value(call, stream, address, 8, value, flags)?;
    }
);
