//! `Expect: 100-continue` over HTTP/2. Over HTTP/1, hyper answers it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Context,
};

use futures_util::task::AtomicWaker;
use http::{Version, header, request::Parts};

/// How a request tells its connection that its client is to send the body now.
#[derive(Default)]
pub struct ContinueSignal {
    is_due: AtomicBool,
    connection: AtomicWaker,
}

impl ContinueSignal {
    /// Gives the signal, if this request waits for it.
    pub fn give_if_expected(&self, head: &Parts) {
        let is_continue = |value: &http::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"100-continue");
        if head.version == Version::HTTP_2 && head.headers.get(header::EXPECT).is_some_and(is_continue) {
            self.is_due.store(true, Relaxed);
            self.connection.wake();
        }
    }

    /// Whether the signal was given since the last call. The task is woken for the next.
    pub fn take(&self, cx: &Context<'_>) -> bool {
        self.connection.register(cx.waker());
        self.is_due.swap(false, Relaxed)
    }
}
