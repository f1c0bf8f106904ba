//! Which versions of tmux will do.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u32, u32);

impl Version {
    /// The first version with all the pane options and formats that our guards use.
    pub(super) const OLDEST: Self = Self(3, 2);

    /// Whether its server crashes when it makes a session under `window-size manual`.
    pub(super) fn fails_with_manual_size(self) -> bool {
        (Self(3, 3)..=Self(3, 6)).contains(&self)
    }

    /// Reads text such as `tmux 3.3a` or `next-3.7`. `None` for builds that give no number.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert!(Version::parse("3.1c").unwrap() < Version::OLDEST);
        assert!(Version::parse("next-3.10").unwrap() > Version::OLDEST);
        assert_eq!(Version::parse("master"), None);
    }
}
