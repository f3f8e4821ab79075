//! Counting the successful and failed reloads of one configuration source.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reloads {
    pub succeeded: u64,
    pub failed: u64,
    /// Whether the most recent change could not be applied.
    pub is_failing: bool,
}

impl Reloads {
    pub fn record(&mut self, applied: bool) {
        self.is_failing = !applied;
        if applied {
            self.succeeded += 1;
        } else {
            self.failed += 1;
        }
    }
}
