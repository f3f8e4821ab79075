//! Heavy users who have done nothing wrong, and whom the proxy must serve as well as the apiserver would.

mod busy;
mod oracle;
mod streams;
