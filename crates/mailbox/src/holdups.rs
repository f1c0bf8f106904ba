//! What has kept a mailbox's mail waiting, and from when to when, for `amp trace`.
//!
//! Holdups are noted per mailbox and not per message, so a backlog costs nothing more. A holdup
//! that has not ended is only in memory, and is lost if the process is killed.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use amp_mesh_host::files;
use amp_mesh_protocol::{PublicKey, Timestamp};
use serde::{Deserialize, Serialize};

use crate::locked;

/// A shorter holdup is part of an ordinary delivery, and is not recorded.
const WORTH_NOTING: Duration = Duration::from_millis(100);

/// Past this size the file is rotated. Only one older file is kept.
const FILE_BYTES: u64 = 256 << 10;

const DETAIL_CHARS: usize = 300;

/// Which mail waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// Mail that is stored for the reader.
    Reader,
    /// Mail that is queued for any recipient.
    Outbox,
    /// Mail that is queued for the mailbox with this key.
    Peer(PublicKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdup {
    pub lane: Lane,
    /// A state, a brake, `unreachable`, `full`, `parked` or `files`.
    pub cause: String,
    pub detail: String,
    pub from: Timestamp,
    pub until: Timestamp,
}

pub(crate) struct Holdups {
    path: PathBuf,
    lasting: Mutex<BTreeMap<Lane, Holdup>>,
}

impl Holdups {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, lasting: Mutex::default() }
    }

    /// Says what has held `lane` since `at`, as a cause and its detail, or that nothing has.
    pub(crate) fn note(&self, lane: Lane, held: Option<(&str, &str)>, at: Timestamp) {
        let mut lasting = locked(&self.lasting);
        if lasting.get(&lane).map(|it| it.cause.as_str()) == held.map(|it| it.0) {
            return;
        }
        let ended = match held {
            Some((cause, detail)) => {
                let (cause, detail) = (cause.into(), detail.chars().take(DETAIL_CHARS).collect());
                lasting.insert(lane, Holdup { lane, cause, detail, from: at, until: at })
            }
            None => lasting.remove(&lane),
        };
        ended.into_iter().for_each(|ended| self.file(Holdup { until: at, ..ended }));
    }

    pub(crate) fn end_all(&self, now: Timestamp) {
        let ended = std::mem::take(&mut *locked(&self.lasting)).into_values();
        ended.for_each(|ended| self.file(Holdup { until: now, ..ended }));
    }

    /// Appends to the file. Delivery does not depend on it, so there is no sync and no retry.
    fn file(&self, holdup: Holdup) {
        if holdup.until.since(holdup.from) < WORTH_NOTING {
            return;
        }
        if self.path.metadata().is_ok_and(|file| file.len() > FILE_BYTES) {
            let _ = std::fs::rename(&self.path, self.path.with_extension("1"));
        }
        // The newline comes first, and so ends a line that a full disk has cut short.
        let line = format!("\n{}", serde_json::json!(holdup));
        let file = files::private().append(true).open(&self.path);
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }

    /// The holdups in `lanes` that overlap this period, oldest first.
    pub(crate) fn during(&self, lanes: &[Lane], from: Timestamp, until: Timestamp) -> Vec<Holdup> {
        let mut found = Vec::new();
        for path in [&self.path.with_extension("1"), &self.path] {
            let bytes = std::fs::read(path).unwrap_or_default();
            let lines = bytes.split(|byte| *byte == b'\n');
            found.extend(lines.filter_map(|line| serde_json::from_slice::<Holdup>(line).ok()));
        }
        found.extend(locked(&self.lasting).values().map(|it| Holdup { until, ..it.clone() }));
        found.retain(|it| lanes.contains(&it.lane) && it.from < until && from < it.until);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holdups_are_found_by_lane_and_time_and_the_files_stay_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let holdups = Holdups::new(folder.path().join("holdups"));
        for (cause, at) in [("busy", 0), ("busy", 500), ("draft", 1000), ("blocked", 1010)] {
            holdups.note(Lane::Reader, Some((cause, "")), Timestamp(at));
        }
        holdups.note(Lane::Outbox, Some(("rate", "")), Timestamp(0));
        let during = |from, until| {
            let found = holdups.during(&[Lane::Reader], Timestamp(from), Timestamp(until));
            Vec::from_iter(
                found.iter().map(|it| format!("{} {}-{}", it.cause, it.from.0, it.until.0)),
            )
        };
        assert_eq!(during(900, 2000), ["busy 0-1000", "blocked 1010-2000"]);
        assert_eq!(during(1500, 3000), ["blocked 1010-3000"]);

        for second in 2..20_000 {
            let cause = ["busy", "blocked"][second % 2];
            holdups.note(Lane::Reader, Some((cause, "")), Timestamp(1000 * second as u64));
        }
        let sizes = std::fs::read_dir(folder.path())
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().len());
        assert!(sizes.sum::<u64>() < 2 * FILE_BYTES + 1000);
        assert_eq!(during(19_000_000, 19_001_000), ["busy 19000000-19001000"]);
    }
}
