//! What goes wrong. The first host's broker and first sidecar are spared, to show any leak.

use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use super::Site;
use crate::process::{Process, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    KillSidecars,
    Partition,
    FreezeSidecar,
    KillBroker,
    FullDisk,
    FreezeBroker,
    KillAll,
    FreezeTmux,
    RestartTmux,
}

impl Fault {
    pub(super) const ALL: [Self; 9] = [
        Self::KillSidecars,
        Self::Partition,
        Self::FreezeSidecar,
        Self::KillBroker,
        Self::FullDisk,
        Self::FreezeBroker,
        Self::KillAll,
        Self::FreezeTmux,
        Self::RestartTmux,
    ];

    /// Each in turn, but a restart of tmux only in every tenth round, since it ends every agent.
    pub(super) fn number(number: usize) -> Self {
        match (Self::ALL[number % Self::ALL.len()], number / Self::ALL.len() % 10) {
            (Self::RestartTmux, 1..) => Self::KillSidecars,
            (fault, _) => fault,
        }
    }

    /// Returns a moment after it is over, whether or not amp has recovered.
    pub(super) fn strike(self, sites: &[Site], random: &mut fastrand::Rng) {
        let (any, other) = (random.choice(sites).unwrap(), random.choice(&sites[1..]).unwrap());
        // One in four outlasts the deadlines of tmux commands and of posts.
        let span = if random.u8(..4) == 0 { 6000..20_000 } else { 500..4000 };
        let lasts = Duration::from_millis(random.u64(span));
        let [sidecars, their_sidecars] = [any, other].map(|site| {
            let mut sidecars = site.host.processes_with("amp sidecar ");
            sidecars.retain(|sidecar| !spared(sites).contains(sidecar));
            random.shuffle(&mut sidecars);
            sidecars
        });
        let signal =
            |processes: &[Process], signal| processes.iter().for_each(|it| it.signal(signal));
        // Halfway through, a sidecar of the same host dies as well, and has to start under the fault.
        let endure = |sidecars: &[Process]| {
            sleep(lasts / 2);
            signal(sidecars.last().copied().as_slice(), Signal::KILL);
            sleep(lasts / 2);
        };
        let freeze = |processes: &[Process], sidecars| {
            signal(processes, Signal::STOP);
            endure(sidecars);
            signal(processes, Signal::CONT);
        };
        let broker = other.host.processes_with(" broker --home ");
        let tmux =
            || Process(other.host.tmux("display-message -p #{pid}").ok().trim().parse().unwrap());
        match self {
            Self::KillSidecars => signal(&sidecars[..sidecars.len().div_ceil(2)], Signal::KILL),
            Self::FreezeSidecar => freeze(&sidecars[..sidecars.len().min(2)], &sidecars),
            Self::KillBroker => signal(&broker, Signal::KILL),
            Self::FreezeBroker => freeze(&broker, &their_sidecars),
            Self::FreezeTmux => freeze(&[tmux()], &their_sidecars),
            Self::KillAll => {
                // An agent's arguments name amp too.
                let mut all = other.host.processes_with(" --home ");
                all.retain(|process| process.program() == "amp");
                signal(&all, Signal::KILL);
            }
            Self::Partition => {
                any.host.filter("drop");
                endure(&sidecars);
                any.host.filter("");
            }
            Self::FullDisk => {
                any.disk.fill();
                endure(&sidecars);
                any.disk.free();
            }
            Self::RestartTmux => {
                let _panes = other.panes.write();
                let agents = Vec::from_iter(other.agents.iter().map(|it| it.launch().process));
                other.has_lost_panes.store(true, Ordering::Relaxed);
                tmux().kill();
                agents.into_iter().for_each(Process::await_end);
                other
                    .agents
                    .iter()
                    .for_each(|it| drop(other.host.amp("resume").arg(&it.name).ok()));
            }
        }
        sleep(Duration::from_millis(random.u64(500..2500)));
    }
}

pub(super) fn spared(sites: &[Site]) -> Vec<Process> {
    let jobs = [" broker --home ", &format!("amp sidecar {} ", sites[0].agents[0].name)];
    jobs.iter().flat_map(|job| sites[0].host.processes_with(job)).collect()
}
