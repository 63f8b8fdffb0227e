//! What every fuzz target links: an allocator that refuses large blocks.
//!
//! libFuzzer has such a limit, but it sees allocations only through a sanitizer's allocator, which
//! is slow.

use std::alloc::{GlobalAlloc, Layout, System};

const ALLOCATION_BYTES_MAX: usize = 32 << 20;

struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

/// Rust reports the null pointer of a refusal and aborts, and libFuzzer then saves the input.
fn within_limit(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    if bytes <= ALLOCATION_BYTES_MAX { allocate() } else { std::ptr::null_mut() }
}

// SAFETY: each call goes to the system's allocator unchanged, or fails as an allocator may.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        within_limit(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        within_limit(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        within_limit(bytes, || unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

/// Makes the program a fuzzer for the harness that has its name.
#[macro_export]
macro_rules! target {
    () => {
        libfuzzer_sys::fuzz_target!(|data: &[u8]| {
            commitwait::fuzz::run(env!("CARGO_BIN_NAME"), data)
        });
    };
}
