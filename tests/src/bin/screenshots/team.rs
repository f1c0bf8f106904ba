//! Ten scripted agents on three hosts, in the middle of a job.

use amp_mesh_tests::Json;
use amp_mesh_tests::fake::{Fake, Recording, Steer, WORKS_ON, recorded_screens};
use amp_mesh_tests::network::{Host, Network, found};

/// As in the recorded screens.
pub(crate) const PROJECT: &str = "/srv/webapp";

pub(crate) fn hosts(network: &Network) -> [Host; 3] {
    let mut hosts = ["laptop", "build", "gpu"].map(|name| network.host(name));
    hosts.iter_mut().for_each(|host| host.name_fakes());
    found(&hosts);
    hosts[1].amp("mesh rights laptop --peek yes --tasks yes").ok();
    hosts
}

pub(crate) fn set_to_work([laptop, build, gpu]: &[Host; 3]) {
    let lead = laptop.fake_claude("lead", &[]);
    let [api, frontend, migrations, reviewer] =
        ["api", "frontend", "migrations", "reviewer"].map(|name| recruit(laptop, &lead, name));
    let tester = build.fake_claude("tester", &[]);
    let fuzzer = recruit(build, &tester, "fuzzer");
    let [evals, _] = ["evals", "search"].map(|name| gpu.fake_claude(name, &[]));
    for agent in ["tester@build", "evals@gpu"] {
        laptop.amp(format!("wait {agent} --state idle")).ok();
    }

    let say =
        |from: &Fake, to: &str, text: &str| from.send(&format!("{to} --wait delivered"), text);
    let finish = |to: &str, worker: &Fake, text: &str, result: &str| {
        let task = lead.assign(to, text);
        worker.await_prompt(text);
        worker.run(&["amp", "done", result]).exits(0);
        laptop.task_result(&task, 0);
    };
    laptop.deliver("lead", "Ship saved carts by the morning. Ask me before touching prod.");
    finish("reviewer", &reviewer, "Review the cart schema", "Fine, but index carts.user_id.");
    finish("tester@build", &tester, "Run the suite on main", "412 passed, none flaky.");
    say(&api, "frontend", "GET /carts is up on the branch; the types are in openapi.json.");
    say(&frontend, "api", "Can an item be out of stock in a saved cart?");
    say(&api, "frontend", "Yes: it stays, with available = false.");
    say(&evals, "lead@laptop", "Ranking is unchanged on the held-out set.");
    say(&tester, "api@laptop", "test_merge_carts fails: the quantity is doubled.");

    let work = |caller: &Fake, to: &str, worker: &Fake, text: &str| {
        worker.steer(WORKS_ON);
        caller.assign(to, text);
        worker.await_prompt(text);
    };
    work(&lead, "api", &api, "Merge a guest's cart at sign-in");
    work(&lead, "frontend", &frontend, "Build the saved carts page");
    work(&lead, "migrations", &migrations, "Add the saved_carts table");
    work(&lead, "evals@gpu", &evals, "Compare recommendations");
    work(&tester, "fuzzer", &fuzzer, "Fuzz the coupon parser");
    migrations.pane().resize(120, 40);
    migrations.steer(Steer::Replay(Some(permission_prompt())));
    laptop.await_state("migrations", "blocked");
    api.send("migrations", "Please make quantity NOT NULL as well.");
    reviewer.send("api", "Two notes on the merge, in the pull request.");

    let add = |flags: &str, text: &str| laptop.amp(format!("task add {flags}")).arg(text).json();
    let notes = add("--role writer", "Write the release notes");
    add(&format!("--after {}", notes.text("task")), "Tag 2.4.0");
    add("--role ops", "Load-test the checkout");
    laptop.configure("[spawn]\nby_agents = 'ask'\n");
    lead.amp(&format!("spawn docs --provider codex --dir {PROJECT}")).exits(3);
    lead.send("me", "The migration wants your yes. All else is on track.");
}

fn recruit<'a>(host: &'a Host, parent: &Fake, name: &str) -> Fake<'a> {
    let fake = Fake::prepare(host, name, &[Steer::ClaudeLook]);
    parent.amp(&fake.spawn_line(&format!("--provider claude --dir {PROJECT}"))).exits(0);
    host.await_state(name, "idle");
    fake
}

/// A recorded screen, with words that fit the job.
fn permission_prompt() -> Recording {
    let screen = recorded_screens("claude").into_iter().find(|it| it.name == "permission-shell");
    let mut recording = screen.unwrap().recording;
    for (recorded, ours) in [
        ("run {shell sleep 4; touch claude1.txt}", "Add the saved_carts table"),
        ("sleep 4; touch claude1.txt", "npm run db:migrate"),
        ("hello", "Which migration is the latest?"),
        ("Mock answer.", "0041_coupons.sql."),
        // Few fonts have it.
        ("⎿", "└"),
        ("Run a command", "Apply 0042_saved_carts.sql to the local database"),
    ] {
        recording.ansi = recording.ansi.replace(recorded, ours);
    }
    recording
}
