//! How much each other host may send, and the count of what was dropped.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use amp_mesh_host::PeerLimits;
use amp_mesh_protocol::{Error, ErrorCode, HostId, Result, err};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Gate {
    /// For each limit, the time up to which the host has used its allowance.
    used_until: HashMap<HostId, [Instant; 3]>,
    /// How many frames were dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
}

impl Gate {
    /// A host may run ahead of each limit by that limit's own period, and by one frame.
    pub(crate) fn admit(
        &mut self,
        host: HostId,
        bytes: usize,
        limits: &PeerLimits,
        now: Instant,
    ) -> Result<()> {
        let used_until = self.used_until.entry(host).or_insert([now; 3]);
        let costs = [
            (SECOND, 1, limits.frames_per_second),
            (SECOND, bytes, limits.bytes_per_second),
            (HOUR, bytes, limits.bytes_per_hour),
        ];
        if costs.iter().zip(&*used_until).any(|((period, ..), until)| *until >= now + *period) {
            self.count("throttled");
            return Err(err!(Busy, "this host has sent more than the other host allows for now"));
        }
        for ((period, amount, allowed), until) in costs.into_iter().zip(used_until) {
            *until = now.max(*until) + period.mul_f64(amount as f64 / allowed.get() as f64);
        }
        Ok(())
    }

    /// Counts an error if it means that a frame was dropped because of its content or sender.
    pub(crate) fn note(&mut self, error: &Error) {
        self.count(match error.code {
            ErrorCode::BadSignature => "forged",
            ErrorCode::TooLarge => "oversized",
            ErrorCode::Malformed | ErrorCode::Unsupported => "malformed",
            ErrorCode::NotAllowed | ErrorCode::UnknownAddress => "unwelcome",
            _ => return,
        });
    }

    pub(crate) fn count(&mut self, reason: &str) {
        *self.dropped.entry(reason.into()).or_default() += 1;
    }
}

#[cfg(test)]
mod tests {
    use amp_mesh_protocol::PublicKey;

    use super::*;

    #[test]
    fn one_hosts_flood_is_held_to_its_limits_and_costs_another_nothing() {
        let [frames_per_second, bytes_per_second, bytes_per_hour] =
            [10, 1000, 36_000].map(|it| it.try_into().unwrap());
        let (limits, start) =
            (PeerLimits { frames_per_second, bytes_per_second, bytes_per_hour }, Instant::now());
        let mut gate = Gate::default();
        let mut admitted = |host: u8, bytes, seconds: u32| {
            let times = (0..100 * seconds).map(|step| start + SECOND * step / 100);
            times
                .filter(|now| gate.admit(PublicKey([host; 32]), bytes, &limits, *now).is_ok())
                .count()
        };
        assert_eq!(
            [admitted(1, 1, 10), admitted(2, 500, 10), admitted(3, 500, 3600)],
            [110, 22, 144]
        );
        assert!(gate.dropped["throttled"] > 1000);
    }
}
