//! Where CEL is compiled and evaluated.

use std::{io, thread};

/// Address space, of which only what is used is ever backed. `MAX_NESTING` needs a fraction of it.
const STACK_BYTES: usize = 32 << 20;

/// Runs `work` on a stack of its own, where a panic ends nothing else. Parsing and evaluating both
/// recurse, in frames of a size that we do not control.
pub fn isolated<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("cel".into()).stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, work)?.join().map_err(|_| io::Error::other("the CEL interpreter failed"))
    })
}
