//! Taking figures, and printing them beside their aims.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use amp_mesh_tests::Lab;
use amp_mesh_tests::process::Process;

pub(crate) const IDLE_WINDOW: Duration = Duration::from_secs(20);

/// In milliseconds.
#[derive(Default)]
pub(crate) struct Samples(pub Vec<f64>);

impl Samples {
    pub(crate) fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    }

    pub(crate) fn worst(&self) -> f64 {
        self.0.iter().copied().fold(f64::MIN, f64::max)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{:.1} ms (median of {}; worst {:.1})",
            self.median(),
            self.0.len(),
            self.worst()
        )
    }
}

/// Takes `N` samples in each of some rounds, so that all see the same changes in load.
pub(crate) fn interleave<const N: usize>(
    rounds: usize,
    round: impl FnMut(usize) -> [f64; N],
) -> [Samples; N] {
    let rounds = Vec::from_iter((0..rounds).map(round));
    std::array::from_fn(|index| Samples(rounds.iter().map(|round| round[index]).collect()))
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// A figure that is to be at most `limit`. A miss is reported, and fails nothing.
pub(crate) fn aim(what: &str, figure: f64, limit: f64) {
    let verdict = if (0.0..=limit).contains(&figure) { "met   " } else { "MISSED" };
    println!("  {verdict}      {what}: {figure:.2}, at most {limit}");
}

/// A question has the index catch up, and runs out of time if there is too much of that.
pub(crate) fn await_index(lab: &Lab) {
    let answers = || lab.amp("log --limit 1").outcome().code == Some(0);
    assert!((0..20).any(|_| answers()), "the index does not catch up");
}

pub(crate) fn pss_megabytes(processes: &[Process]) -> f64 {
    processes.iter().map(|process| process.pss_bytes()).sum::<u64>() as f64 / 1e6
}

/// What each group uses while nothing happens, in percent of a core.
pub(crate) fn idle_shares<const N: usize>(groups: [&[Process]; N]) -> [f64; N] {
    let cpu_time = |group: &[Process]| group.iter().map(|it| it.cpu_time()).sum::<Duration>();
    sleep(Duration::from_secs(3));
    let before = groups.map(|group| (group, cpu_time(group)));
    sleep(IDLE_WINDOW);
    before.map(|(group, before)| {
        cpu_time(group).saturating_sub(before).div_duration_f64(IDLE_WINDOW) * 100.0
    })
}
