#[cfg(not(commitwait_loom))]
mod cost;
#[cfg(not(commitwait_loom))]
mod frozen;
#[cfg(commitwait_loom)]
mod loom;
