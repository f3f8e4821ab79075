//! A proxy with a small budget, and a bystander who must never notice.

use serde_json::{Value, json};

use crate::support::*;

pub const BUDGET_MIB: usize = 32;
/// What no charge covers: evicted connections that are still closing, and the gaps in the allocator's pages.
const SLACK_MIB: usize = 16;

pub struct Crowd {
    pub space: Space,
    pub proxy: Proxy,
    /// Serves `/endless` and `/echo`, and never answers `/never`.
    pub front: StandIn,
    bystander: Login,
    watch: Stream,
    empty_kib: usize,
}

impl Crowd {
    pub fn start(more: Value) -> Self {
        raise_open_file_limit();
        let space = Space::new();
        let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
            "/endless" => Answer::Endless(16 << 10),
            "/never" => Answer::Never,
            "/echo" => Answer::Echo,
            _ => Answer::Real,
        });
        let mut settings = front.as_upstream(&space.cluster);
        settings["limits"] = json!({"memoryBudgetMiB": BUDGET_MIB});
        merge(&mut settings, more);
        let bystander = space.administrator();
        let mut command = ace_proxy();
        command.env("ACE_PROXY_WORKERS", "2");
        // Freed pages are otherwise kept for a time, which makes the peak depend on the machine's speed.
        command.env("MIMALLOC_PURGE_DELAY", "0");
        let proxy = Proxy::spawn(&space, settings, command).ready();
        let watch = proxy.http1().open(&space.watch(), &bystander.token);
        Self { empty_kib: proxy.process.peak_kib(), space, proxy, front, bystander, watch }
    }

    /// Waits until the proxy has run short of `limit`, and done `remedy` about it.
    #[track_caller]
    pub fn await_shortage(&self, limit: &str, remedy: &str) {
        let series = format!(r#"ace_proxy_shortages_total{{limit="{limit}",remedy="{remedy}"}}"#);
        eventually(&series, || self.proxy.admin.metric(&series) > Some(0.0));
    }

    /// Checks that the bystander can log in and still has their watch, and that memory stayed within the budget.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        assert_eq!(self.proxy.http1().whoami(&self.bystander.token).status, 201);
        let name = unique("still");
        self.space.announce(&name);
        self.watch.await_text(&name);
        let grown_mib = (self.proxy.process.peak_kib() - self.empty_kib) >> 10;
        assert!(grown_mib < BUDGET_MIB + SLACK_MIB, "{grown_mib} MiB");
    }
}
