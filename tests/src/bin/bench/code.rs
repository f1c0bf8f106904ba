//! What a worktree costs beside git's own work, and how much code goes to another host.

use std::time::Instant;

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::network::{Network, found};
use amp_mesh_tests::{Lab, files_under};

use crate::figures::{aim, interleave, millis};

const FILES: usize = 20_000;
const ROUNDS: usize = 11;

pub(crate) fn run(network: &Network) {
    let hosts = ["laptop", "build"].map(|name| network.host(name));
    let [laptop, build] = &hosts;
    make_repository(laptop);
    worktree(laptop);

    found(&hosts);
    build.require("git");
    build.amp("mesh rights laptop --spawn allow --code yes").ok();
    build.fake_profile("worker", "", &[Steer::Report("done".into())]);
    let stored = || {
        let packs = files_under(&build.home("repositories")).into_iter();
        let packs = packs.filter(|file| file.extension().is_some_and(|it| it == "pack"));
        packs.map(|file| file.metadata().unwrap().len()).sum::<u64>()
    };
    let task = || {
        let before = stored();
        let took = time(|| drop(laptop.amp("handoff worker@build x --worktree").ok()));
        build.await_agents(&[]);
        (stored() - before, took)
    };
    let first = task();
    sh(laptop, "echo more >> 0/0; git commit -qam more");
    let second = task();
    println!("bundles  a task on another host, and then another after one more commit");
    println!("  the first sends {} bytes and takes {:.0} ms", first.0, first.1);
    println!("  the second sends {} bytes and takes {:.0} ms", second.0, second.1);
}

fn make_repository(lab: &Lab) {
    lab.require("git");
    lab.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n[gc]\nauto = 0\n");
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..FILES {
        let text = String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(1000));
        lab.write(format!("work/{}/{number}", number % 200), text);
    }
    lab.write("work/.gitignore", ".env\n");
    lab.write("work/.env", "KEY=value\n");
    sh(lab, "git init -q && git add -A && git commit -qm first && git gc -q");
}

/// A worktree costs what a spawn with one takes beyond a spawn without.
fn worktree(lab: &Lab) {
    let fake = Fake::prepare(lab, "coder", &[]);
    let spawn = |flags: &str| {
        sh(lab, "sync");
        let took = time(|| drop(fake.spawn(flags).ok()));
        lab.amp("rm coder").ok();
        took
    };
    let bare = || {
        sh(lab, "sync");
        let took = time(|| sh(lab, "git worktree add -q -b bare .amp-mesh/worktrees/bare"));
        sh(lab, "git worktree remove .amp-mesh/worktrees/bare; git branch -qD bare");
        took
    };
    spawn("--worktree");
    let [bare, plain, including] = interleave(ROUNDS, |_| {
        let (without, plain) = (spawn(""), spawn("--worktree"));
        lab.write("work/.worktreeinclude", ".env\n");
        let including = spawn("--worktree");
        sh(lab, "rm .worktreeinclude");
        [bare(), plain - without, including - without]
    });
    println!("worktree in a repository of {FILES} files");
    println!("  a bare git worktree add {bare}");
    println!("  amp's {plain}");
    println!("  with a .worktreeinclude {including}");
    aim("times git's", plain.median() / bare.median(), 1.2);
    aim("with a .worktreeinclude, times git's", including.median() / bare.median(), 1.2);
}

fn sh(lab: &Lab, line: &str) {
    lab.run("sh -ec").arg(line).ok();
}

fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    millis(start.elapsed())
}
