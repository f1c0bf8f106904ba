//! The long form of the soak. Run it with `scripts/soak [MINUTES [SEED]]`.

#![allow(clippy::unwrap_used, reason = "a panic is how it fails")]

use std::time::Duration;

use amp_mesh_tests::namespace::{Isolated, isolated_main};
use amp_mesh_tests::network::Network;
use amp_mesh_tests::soak::{self, Plan};

fn main() {
    isolated_main(soak);
}

fn soak(isolation: &Isolated) {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number =
        |index: usize, default| arguments.get(index).map_or(default, |it| it.parse().unwrap());
    let plan =
        Plan { agents: 50, lasts: Duration::from_secs(60 * number(0, 30)), seed: number(1, 1) };
    println!("{}", soak::run(&Network::new(isolation), plan));
}
