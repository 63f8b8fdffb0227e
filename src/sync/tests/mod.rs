#[cfg(commitwait_loom)]
mod loom;
