//! The flags that select a period of time.

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Period {
    /// The start of the period: an age such as 7d, a date in UTC such as 2027-01-04, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// The end of the period; a date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<Timestamp>,
}

impl Period {
    /// Returns whether the interval from `start` to `end` overlaps the period.
    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }
}

fn parse_moment(text: &str) -> Result<Timestamp, &'static str> {
    let age = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    // The date parser would also accept a time without an offset, and would discard the time.
    let date = || Some(Date::strptime("%F", text).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    text.parse().ok().or_else(age).or_else(date).ok_or("write it like 7d, 2027-01-04 or 2027-01-04T09:30:00Z")
}
