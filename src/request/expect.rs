//! Supporting `Expect: 100-continue` over HTTP/2. Over HTTP/1, hyper sends the `100 Continue` itself.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Context,
};

use futures_util::task::AtomicWaker;
use http::{Version, header, request::Parts};

/// The signal with which a request asks its connection to send `100 Continue`.
#[derive(Default)]
pub struct ContinueSignal {
    is_due: AtomicBool,
    connection: AtomicWaker,
}

impl ContinueSignal {
    /// Sets the signal if the request has `Expect: 100-continue`.
    pub fn give_if_expected(&self, head: &Parts) {
        let is_continue = |value: &http::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"100-continue");
        if head.version == Version::HTTP_2 && head.headers.get(header::EXPECT).is_some_and(is_continue) {
            self.is_due.store(true, Relaxed);
            self.connection.wake();
        }
    }

    /// Returns whether the signal was set since the last call, and registers the task to be woken by the next
    /// signal.
    pub fn take(&self, cx: &Context<'_>) -> bool {
        self.connection.register(cx.waker());
        self.is_due.swap(false, Relaxed)
    }
}
