//! What goes wrong. The first host's broker and first sidecar are spared, to show any leak.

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
        let lasts = Duration::from_millis(random.u64(500..4000));
        let mut sidecars = any.host.processes_with("amp sidecar ");
        sidecars.retain(|sidecar| !spared(sites).contains(sidecar));
        random.shuffle(&mut sidecars);
        let signal =
            |processes: &[Process], signal| processes.iter().for_each(|it| it.signal(signal));
        let freeze = |processes: &[Process]| {
            signal(processes, Signal::STOP);
            sleep(lasts);
            signal(processes, Signal::CONT);
        };
        let broker = other.host.processes_with(" broker --home ");
        let tmux =
            || Process(other.host.tmux("display-message -p #{pid}").ok().trim().parse().unwrap());
        match self {
            Self::KillSidecars => signal(&sidecars[..sidecars.len().div_ceil(2)], Signal::KILL),
            Self::FreezeSidecar => freeze(&sidecars[..sidecars.len().min(2)]),
            Self::KillBroker => signal(&broker, Signal::KILL),
            Self::FreezeBroker => freeze(&broker),
            Self::FreezeTmux => freeze(&[tmux()]),
            Self::KillAll => {
                // An agent's arguments name amp too.
                let mut all = other.host.processes_with(" --home ");
                all.retain(|process| process.program() == "amp");
                signal(&all, Signal::KILL);
            }
            Self::Partition => {
                any.host.filter("drop");
                sleep(lasts);
                any.host.filter("");
            }
            Self::FullDisk => {
                any.disk.fill();
                sleep(lasts);
                any.disk.free();
            }
            Self::RestartTmux => {
                let _panes = other.panes.write();
                let agents = Vec::from_iter(other.agents.iter().map(|it| it.launch().process));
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
