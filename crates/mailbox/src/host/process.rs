//! Other processes, as Linux's `/proc` shows them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A process. Pids are reused; a pid and a start time together are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Clock ticks after boot.
    pub started: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessStatus {
    pub process: Process,
    /// Suspended by a signal.
    pub stopped: bool,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    /// The group that its terminal's input goes to.
    pub foreground_group: Option<u32>,
}

impl ProcessStatus {
    /// `None` if the process is gone or a zombie.
    pub fn of(pid: u32) -> Option<Self> {
        // One read, since every idle sidecar is checked this way. Our fields are near the front.
        let mut stat = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        Self::parse(pid, &String::from_utf8_lossy(&stat[..length]))
    }

    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn parse(pid: u32, stat: &str) -> Option<Self> {
        // The name in front may itself hold blanks and brackets.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u32>().ok();
        let state = *fields.first().filter(|state| !matches!(**state, "Z" | "X"))?;
        Some(Self {
            process: Process { pid, started: fields.get(19)?.parse().ok()? },
            stopped: state == "T",
            parent: number(1)?,
            group: number(2)?,
            session: number(3)?,
            foreground_group: number(5),
        })
    }

    /// The parent, its parent and so on.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        const DEEPEST: usize = 256;
        std::iter::successors(Self::of(self.parent), |status| Self::of(status.parent)).take(DEEPEST)
    }
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        ProcessStatus::of(pid).map(|status| status.process)
    }

    pub fn status(self) -> Option<ProcessStatus> {
        ProcessStatus::of(self.pid).filter(|status| status.process == self)
    }

    pub fn is_alive(self) -> bool {
        self.status().is_some()
    }

    pub fn is_stopped(self) -> bool {
        self.status().is_some_and(|status| status.stopped)
    }

    pub fn arguments(self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
    }

    /// A variable of the environment that the process started with.
    pub fn variable(self, name: &str) -> Option<String> {
        self.environment().into_iter().find(|(key, _)| key == name)?.1.into_string().ok()
    }

    /// The whole environment that the process started with.
    pub fn environment(self) -> Vec<(OsString, OsString)> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        let pair = |entry: &[u8]| {
            let at = entry.iter().position(|&byte| byte == b'=')?;
            Some([&entry[..at], &entry[at + 1..]].map(|it| OsStr::from_bytes(it).into()).into())
        };
        bytes.split(|&byte| byte == 0).filter_map(pair).collect()
    }

    pub fn directory(self) -> Option<std::path::PathBuf> {
        std::fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()
    }

    /// The control group, which decides whether a logout or a service's end kills the process.
    pub fn control_group(self) -> String {
        fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).unwrap_or_default()
    }

    pub fn kill(self) {
        self.signal(Signal::KILL);
    }

    fn signal(self, signal: Signal) {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        if let Some(pid) = pid.filter(|_| self.is_alive()) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Resolves once it has ended. That costs nothing meanwhile, unless the kernel is before 5.10.
    pub async fn ended(self) {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        let handle =
            pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::NONBLOCK).ok());
        #[allow(unsafe_code)]
        // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
        let register =
            |it: OwnedFd| unsafe { AsyncFd::register_with_interest(it, Interest::READABLE) };
        let handle = handle.and_then(|it| register(it).ok());
        // After opening, so that the handle is not a later process's.
        if let Some(handle) = handle.filter(|_| self.is_alive()) {
            let _ = handle.readable().await;
        }
        while self.is_alive() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Asks the processes to end, and kills those that have not after `grace`.
    pub async fn end_all(processes: &[Self], grace: Duration) {
        for process in processes {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
        if !Self::all_gone(processes, grace).await {
            processes.iter().for_each(|process| process.kill());
            Self::all_gone(processes, grace).await;
        }
    }

    /// Whether the processes end `within` this time.
    pub async fn all_gone(processes: &[Self], within: Duration) -> bool {
        let deadline = Instant::now() + within;
        while processes.iter().any(|process| process.is_alive()) {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_imitates_the_fields_does_not_shift_them() {
        let stat = "7 (a) R 1 (b) T 2 3 4 34816 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 555 0";
        let status = ProcessStatus::parse(7, stat).unwrap();
        assert!(status.stopped);
        assert_eq!((status.parent, status.group, status.session), (2, 3, 4));
        assert_eq!((status.foreground_group, status.process.started), (None, 555));
    }

    #[test]
    fn a_reused_pid_is_another_process() {
        let us = Process::find(std::process::id()).unwrap();
        assert!(us.is_alive());
        assert!(!Process { started: us.started + 1, ..us }.is_alive());
    }
}
