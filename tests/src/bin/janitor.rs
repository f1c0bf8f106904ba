//! Ends a lab's processes and removes its directory once standard input closes. As a process of
//! its own it does so even when the test was interrupted or killed.

use std::path::PathBuf;
use std::{env, fs, io};

use amp_mesh_tests::process::{Process, Signal};
use amp_mesh_tests::until;

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).expect("usage: janitor LAB_DIRECTORY"));
    io::copy(&mut io::stdin(), &mut io::sink())?;

    // Broker and sidecars restart each other, and a process in the middle of `exec` is invisible.
    let mut empty_sweeps = 0;
    until("the lab's processes are gone", || {
        let left = Process::of_lab(&root);
        left.iter().for_each(|process| process.signal(Signal::KILL));
        empty_sweeps = if left.is_empty() { empty_sweeps + 1 } else { 0 };
        empty_sweeps == 2
    });
    fs::remove_dir_all(root)
}
