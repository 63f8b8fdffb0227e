//! Checks that a run fits in the memory that the process may have.
//!
//! A task or a connection that cannot be allocated aborts the process, so the room for all of them is
//! tried beforehand.
//!
//! The command compiles this file too, so it must use nothing else of the library.

/// Linux refuses any one allocation that is larger than the machine's memory, even if little of it
/// would be used. The estimates are generous, so they are tried in pieces.
const PIECE_BYTES: u64 = 4 << 20;

/// Fails unless `bytes_each` can be allocated `count` times, where `count` is the value of `setting`.
/// The memory is not touched, and is given back at once.
pub(crate) fn require_room(setting: &str, count: usize, bytes_each: usize) -> Result<(), String> {
    let bytes = count as u64 * bytes_each as u64;
    let mut pieces = Vec::new();
    for start in (0..bytes).step_by(PIECE_BYTES as usize) {
        let mut piece = Vec::<u8>::new();
        if piece.try_reserve_exact(PIECE_BYTES.min(bytes - start) as usize).is_err() {
            drop(pieces);
            return Err(format!(
                "{setting} {count} needs about {} MiB of memory, which cannot be allocated; lower it, \
                 or raise `ulimit -v`",
                bytes.div_ceil(1 << 20)
            ));
        }
        // The compiler may leave out an allocation that nothing uses.
        pieces.push(std::hint::black_box(piece));
    }
    Ok(())
}
