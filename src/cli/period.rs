//! The flags that choose a stretch of time.

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Period {
    /// Only from this time on: an age such as 7d, a date in UTC such as 2027-01-04, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Only up to this time; a date stands for its start
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<Timestamp>,
}

impl Period {
    /// Whether any of the time from `start` to `end` is in the period.
    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }
}

fn parse_moment(text: &str) -> Result<Timestamp, &'static str> {
    let age = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    // The parser of dates would also take a time without an offset, and drop the time.
    let date = || Some(Date::strptime("%F", text).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    text.parse().ok().or_else(age).or_else(date).ok_or("write it like 7d, 2027-01-04 or 2027-01-04T09:30:00Z")
}
