#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| commitwait::fuzz::run("command", data));
