//! SIGKILL at any moment loses nothing, repeats nothing and harms no agent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use amp_mesh_tests::fake::{Fake, Steer};
use amp_mesh_tests::process::Signal;
use amp_mesh_tests::{Json, Lab, Outcome, Step, Trap, eventually, until};

use crate::numbered;

/// The paused tmux call outlives its sidecar, and goes on only once the next one has taken over.
fn kill_the_sidecar_at(step: Step) {
    let lab = Lab::new();
    let trap = Trap::install(&lab, "");
    for fake in lab.both_fakes(&[]) {
        let epoch = || fake.pane().format("#{@amp_epoch}");
        let (sidecar, first_epoch) = (lab.sidecar(&fake.name), epoch());
        let id = trap.pause_at(step, || lab.send(&fake.name, "caught\nhalf way"));
        sidecar.kill();
        until("a new sidecar takes over", || epoch() != first_epoch);
        lab.await_status(&id, "delivered");
        trap.finish();

        fake.assert_reachable("the next");
        fake.assert_delivered_once(&id, "caught\nhalf way");
        assert_eq!(fake.pastes(), 2);
    }
    assert_eq!(lab.tmux("list-buffers").ok(), "");
}

#[test]
fn q6_a_sidecar_killed_before_the_paste() {
    kill_the_sidecar_at(Step::BeforePaste);
}

#[test]
fn q6_a_sidecar_killed_after_the_paste() {
    kill_the_sidecar_at(Step::AfterPaste);
}

#[test]
fn q6_a_sidecar_killed_before_enter() {
    kill_the_sidecar_at(Step::BeforeEnter);
}

#[test]
fn q6_a_sidecar_killed_after_enter() {
    kill_the_sidecar_at(Step::AfterEnter);
}

/// Sends numbered bodies in order for as long as `go_on` says, and returns them with their ids. A
/// send that a kill cuts off is repeated under its key, as a careful script would.
fn send_while(
    go_on: &AtomicBool,
    to: &str,
    prefix: &str,
    amp: impl Fn(&str) -> Outcome,
) -> Vec<(String, String)> {
    let send = |body: String| {
        let id = eventually("the send is accepted", || {
            let outcome = amp(&format!("send {to} {body} --key {body} --json"));
            (outcome.code == Some(0)).then(|| outcome.json().text("id").to_owned())
        });
        (body, id)
    };
    let bodies = numbered(prefix, 10_000).into_iter();
    bodies.take_while(|_| go_on.load(Ordering::Relaxed)).map(send).collect()
}

#[test]
fn q6_kills_under_traffic_lose_repeat_and_reorder_nothing() {
    let lab = Lab::new();
    let [plain, claude] = lab.both_fakes(&[]);
    let agents = [&plain, &claude].map(|fake| fake.launch().process);
    let routes: [(Option<&Fake>, &Fake, &str); 4] = [
        (None, &plain, "me-to-plain-"),
        (None, &claude, "me-to-claude-"),
        (Some(&plain), &claude, "plain-to-claude-"),
        (Some(&claude), &plain, "claude-to-plain-"),
    ];

    let killing = AtomicBool::new(true);
    let sent = thread::scope(|scope| {
        let senders = routes.map(|(from, to, prefix)| {
            let (lab, killing) = (&lab, &killing);
            let amp = move |line: &str| {
                from.map_or_else(|| lab.amp(line).outcome(), |fake| fake.amp(line))
            };
            scope.spawn(move || send_while(killing, &to.name, prefix, amp))
        });
        let victims = [" sidecar plain ", " broker --home ", " sidecar claude "];
        for victim in victims.iter().cycle().take(12) {
            // Paced by progress, so that every kill finds mail on its way.
            let progress = || plain.prompts().len() + claude.prompts().len();
            let before = progress();
            until("mail moves", || progress() > before);
            eventually("the victim runs", || lab.processes_with(victim).pop()).kill();
        }
        killing.store(false, Ordering::Relaxed);
        senders.map(|sender| sender.join().unwrap())
    });

    for ((_, to, prefix), sent) in routes.into_iter().zip(sent) {
        let (bodies, ids): (Vec<_>, Vec<_>) = sent.into_iter().unzip();
        // The pane and the hooks keep enough evidence that no kill leaves any doubt.
        ids.iter().for_each(|id| drop(lab.await_status(id, "delivered")));
        assert!(!bodies.is_empty());
        assert_eq!(to.words(prefix), bodies);
        assert_eq!(to.misfires(), [""; 0]);
    }
    assert!(agents.iter().all(|agent| agent.is_alive()));
}

#[test]
fn two_agents_talk_while_the_broker_is_dead() {
    let lab = Lab::new();
    let (a, b) = (lab.fake("a", &[]), lab.fake("b", &[]));
    let lock = lab.without_broker();

    let question = a.send("b --wait delivered", "are you there");
    b.amp(&format!("reply {question} still-here")).exits(0);
    a.await_prompt("still-here");
    let for_me = a.send("me", "kept until the broker is back");

    drop(lock);
    b.assert_delivered_once(&question, "are you there");
    assert_eq!(lab.await_my_mail(|status| status["id"] == for_me)["from"], "a");
}

#[test]
fn accepted_mail_survives_the_death_of_every_amp_process() {
    let lab = Lab::new();
    let fake = lab.busy_fake("a");
    let id = lab.send("a", "accepted");
    let all = [lab.broker(), lab.sidecar("a")];
    for signal in [Signal::STOP, Signal::KILL] {
        all.iter().for_each(|process| process.signal(signal));
    }
    fake.steer(Steer::Finish);
    fake.assert_delivered_once(&id, "accepted");
}

#[test]
fn a_lost_index_is_rebuilt_from_the_mailboxes() {
    let lab = Lab::new();
    lab.fake("a", &[]);
    let id = lab.deliver("a", "remembered");
    lab.amp("down").ok();
    fs::remove_file(lab.home("broker/index.redb")).unwrap();
    until("the log has it again", || lab.amp("log --json").ok().contains(&id));
    assert_eq!(lab.status(&id)["state"], "delivered");
}
