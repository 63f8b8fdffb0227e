#![no_main]

commitwait_fuzz::target!();
