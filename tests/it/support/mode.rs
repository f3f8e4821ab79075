//! Running a test a second time, with its proxies as front proxies.

use std::cell::Cell;

thread_local! {
    static IS_FRONT_PROXY: Cell<bool> = const { Cell::new(false) };
}

/// Whether the proxies that this test starts are front proxies.
pub fn is_front_proxy() -> bool {
    IS_FRONT_PROXY.get()
}

pub fn as_front_proxy(test: fn()) {
    IS_FRONT_PROXY.set(true);
    test();
    IS_FRONT_PROXY.set(false);
}

/// Has these tests of the module run in that mode too.
macro_rules! also_as_front_proxy {
    ($($test:ident),+ $(,)?) => {
        mod as_front_proxy {
            $(
                #[test]
                fn $test() {
                    crate::support::as_front_proxy(super::$test);
                }
            )+
        }
    };
}

pub(crate) use also_as_front_proxy;
