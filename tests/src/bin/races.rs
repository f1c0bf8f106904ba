//! The long form of the races. Run it with `scripts/races [COUNT [keys|dialogs|answers]]`.

#![allow(clippy::unwrap_used, reason = "a panic is how it fails")]

use std::process::ExitCode;
use std::time::Instant;

use amp_mesh_tests::races;

/// Most of a race is waiting for a quiet keyboard, so this many agents take turns.
const AGENTS: usize = 20;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let count = arguments.next().map_or(1000, |it| it.parse().unwrap());
    let only = arguments.next();
    let (start, mut harmed) = (Instant::now(), false);
    if only.as_deref().is_none_or(|it| it == "keys") {
        let keys = races::keys(count, AGENTS);
        println!("{keys}");
        harmed = keys.submitted > 0;
    }
    if only.as_deref().is_none_or(|it| it == "dialogs") {
        let dialogs = races::dialogs(count, AGENTS / 2);
        println!("{dialogs}");
        harmed |= !dialogs.are_good();
    }
    if only.as_deref().is_none_or(|it| it == "answers") {
        let answers = races::answers(count, AGENTS / 2);
        println!("{answers}");
        harmed |= !answers.are_good();
    }
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    let load = load.split(' ').nth(1).unwrap();
    println!("It took {} s. The load over five minutes was {load}.", start.elapsed().as_secs());
    ExitCode::from(u8::from(harmed))
}
