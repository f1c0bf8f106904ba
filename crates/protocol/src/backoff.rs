//! How long to wait before trying again.

use std::time::Duration;

/// A pause that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after a failure that had this many `earlier` ones in a row before it.
    pub fn pause(self, earlier: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.longest)
    }

    /// Every pause in turn, without end.
    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        (0..u32::MAX).map(move |earlier| self.pause(earlier)).chain(std::iter::repeat(self.longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_never_overflow() {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!(
            Vec::from_iter(backoff.pauses().take(5).map(|it| it.as_secs())),
            [1, 2, 4, 5, 5]
        );
        assert_eq!(backoff.pause(u32::MAX), backoff.longest);
    }
}
