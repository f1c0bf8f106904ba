//! Runs the real stores, retry schedules, delivery machine and lifecycle against a simulated disk, network, pane and
//! person. A run is a function of its seed, and a failure names that seed.

#![allow(clippy::unwrap_used)]

mod disk;
mod life;
mod network;
mod node;
mod pane;
mod power;
mod sidecar;
mod world;

use life::{Life, Plot};
use network::Network;
use power::{Cut, Unsynced};
use world::{Crashes, Scenario, World};

/// `AMP_MESH_SEEDS=1000` runs a longer search.
fn seeds() -> u64 {
    std::env::var("AMP_MESH_SEEDS").map_or(24, |count| count.parse().unwrap())
}

#[test]
fn q6_a_crash_at_any_one_step_loses_nothing_and_leaves_no_doubt() {
    for hooks in [true, false] {
        let scenario = |crashes| Scenario { seed: 1, messages: 4, hooks, hostile: false, crashes };
        let steps = World::run(scenario(Crashes::Never)).steps;
        assert!(steps > 40, "only {steps} steps could be crashed");
        for step in 0..steps {
            let outcome = World::run(scenario(Crashes::AtStep(step)));
            assert_eq!(outcome.crashes, 1, "step {step}");
            assert_eq!(
                (outcome.delivered, outcome.uncertain),
                (outcome.accepted, 0),
                "step {step}"
            );
        }
    }
}

#[test]
fn q6_a_power_cut_at_any_one_write_loses_nothing_that_was_acknowledged() {
    for strikes_the_sender in [true, false] {
        for unsynced in [Unsynced::Lost, Unsynced::Kept, Unsynced::Torn] {
            let cut = |after_operations| Cut { strikes_the_sender, after_operations, unsynced };
            let cuts = (0..).take_while(|operations| power::run(cut(*operations))).count();
            assert!(cuts > 40, "only {cuts} writes could fail");
        }
    }
}

#[test]
fn crashes_lost_posts_dialogs_and_a_typing_person_together_do_no_harm() {
    let (mut accepted, mut delivered, mut crashes, mut withheld) = (0, 0, 0, 0);
    for seed in 0..seeds() {
        let outcome = World::run(Scenario {
            seed,
            messages: 30,
            hooks: seed % 2 == 0,
            hostile: true,
            crashes: Crashes::OneStepIn(25),
        });
        accepted += outcome.accepted;
        delivered += outcome.delivered;
        crashes += outcome.crashes;
        withheld += outcome.person_typed_into_ours;
    }
    // The checks inside each run mean little unless the runs were both rough and productive.
    assert!(crashes > 10 * seeds() as usize, "{crashes} crashes");
    assert!(withheld > 0);
    assert!(4 * delivered > 3 * accepted, "{delivered} of {accepted} delivered");
}

#[test]
fn m4_mail_among_five_hosts_is_stored_once_and_in_order_whatever_the_routes_do() {
    let runs = Vec::from_iter((0..seeds() / 2).map(|seed| Network::run(seed, 120)));
    let total = |count: fn(&network::Tally) -> usize| runs.iter().map(count).sum::<usize>();
    let troubles = [
        total(|run| run.relayed),
        total(|run| run.parked),
        total(|run| run.turned_away),
        total(|run| run.crashes),
    ];
    assert!(troubles.iter().all(|count| *count > runs.len()), "{troubles:?}");
}

const PLOTS: [Plot; 4] = [Plot::Reports, Plot::Exits, Plot::IsDenied, Plot::GetsNoTask];

#[test]
fn y2_a_workers_life_ends_the_same_whichever_step_its_sidecar_dies_at() {
    for plot in PLOTS {
        let scenario = |crashes| life::Scenario { seed: 1, plot, reboots: 0, crashes };
        let steps = Life::run(scenario(Crashes::Never)).fate.steps;
        assert!(steps > 8, "only {steps} steps could be crashed");
        for step in 0..steps {
            assert_eq!(Life::run(scenario(Crashes::AtStep(step))).fate.crashes, 1, "step {step}");
        }
    }
}

#[test]
fn y1_crashes_and_reboots_together_never_fail_a_task_or_run_two_programs() {
    let run = |seed| {
        let plot = PLOTS[seed as usize % 3];
        let life =
            Life::run(life::Scenario { seed, plot, reboots: 3, crashes: Crashes::OneStepIn(15) });
        [life.fate.crashes, life.reboots]
    };
    let runs = Vec::from_iter((0..4 * seeds()).map(run));
    assert!(
        (0..2).all(|kind| runs.iter().map(|it| it[kind]).sum::<usize>() > runs.len()),
        "{runs:?}"
    );
}
