//! A library for `LD_PRELOAD` that stands in for a disk which hangs. `disks.rs` compiles it.
//!
//! Once the working directory has a file `stall`, a sync makes the file `stalled` and never returns.

use std::ffi::c_int;
use std::{fs, thread};

#[unsafe(no_mangle)]
extern "C" fn fsync(_file: c_int) -> c_int {
    if fs::exists("stall").unwrap() {
        fs::write("stalled", "").unwrap();
        loop {
            thread::park();
        }
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}
