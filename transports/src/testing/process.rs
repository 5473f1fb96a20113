//! For tests that measure or change the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

/// Runs `body` in a process where no other test runs. Call it first, from the test's own thread.
pub fn alone(body: impl FnOnce()) {
    const MARK: &str = "SYMHEAP_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap(), "--nocapture"])
        .env(MARK, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    let passed = output.status.success() && stdout.contains(" 1 passed");
    assert!(passed, "{}\n{stdout}{stderr}", output.status);
}

/// How often any thread has allocated.
pub fn allocations() -> u64 {
    ALLOCATIONS.load(Ordering::SeqCst)
}

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::SeqCst);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}
