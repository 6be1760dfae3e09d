//! Tells which of two copies of a workspace's record is the later one.

/// Rises each time that a record is saved.
///
/// It follows the clock and does not merely count, so that a record saved after an older database has been put back is
/// still later than every copy from before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(i64);

impl Revision {
    /// `now` is in milliseconds since the Unix epoch.
    pub(super) fn after(previous: Option<Self>, now: i64) -> Self {
        let least = previous.map_or(1, |previous| previous.0.saturating_add(1));
        Self(least.max(now))
    }

    /// Whether the record was last saved in format 1, which has no revisions.
    pub fn is_from_format_1(self) -> bool {
        self.0 == 0
    }

    pub(super) fn from_number(number: i64) -> Self {
        Self(number)
    }

    pub(super) fn number(self) -> i64 {
        self.0
    }
}
