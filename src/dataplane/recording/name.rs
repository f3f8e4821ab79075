//! The file names of recordings: `TIME_USER_ID.cast`, and `TIME_USER_ID.partNNNN.cast` for each further file
//! of a session.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{common::util::text::clipped, resources::sessions::Session};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'@');
const MAX_USER_BYTES: usize = 120;

/// The name of a recording's file. Names sort by the session's start, and then by part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileName {
    started: String,
    pub id: String,
    /// The user's name, percent-encoded and possibly truncated.
    pub owner: String,
    /// The file's number, starting at 1.
    pub part: u32,
}

impl FileName {
    pub fn of(session: &Session) -> Self {
        let user = utf8_percent_encode(session.user.as_deref().unwrap_or("unknown"), ESCAPED).to_string();
        Self {
            started: session.started_at.strftime("%Y%m%dT%H%M%SZ").to_string(),
            id: session.id.clone(),
            owner: clipped(&user, MAX_USER_BYTES).into(),
            part: 1,
        }
    }

    /// Parses a name. Returns `None` for a file that is not a recording, which is neither counted nor
    /// deleted.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, last) = text.strip_suffix(".cast")?.rsplit_once('_')?;
        let (started, owner) = rest.split_once('_')?;
        let (id, part) = last.split_once(".part").unwrap_or((last, "1"));
        uuid::Uuid::try_parse(id).ok()?;
        let name =
            Self { started: started.into(), id: id.into(), owner: owner.into(), part: part.parse().ok()? };
        (name.to_string() == text).then_some(name)
    }

    pub fn with_part(&self, part: u32) -> Self {
        Self { part, ..self.clone() }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.started, self.owner, self.id)?;
        if self.part != 1 {
            write!(f, ".part{:04}", self.part)?;
        }
        f.write_str(".cast")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_user_gives_one_file_name_that_reads_back(user in "(?s).{1,200}|\\.\\./a_b\\.part2", part in 1..20_000u32) {
            let session = Session { id: uuid::Uuid::nil().to_string(), user: Some(user), ..Session::default() };
            let name = FileName::of(&session).with_part(part);
            prop_assert!(!name.to_string().contains('/') && name.to_string().len() < 255);
            prop_assert_eq!(FileName::parse(&name.to_string()), Some(name));
        }
    }
}
