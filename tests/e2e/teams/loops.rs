//! Loops of tasks, through the real commands. `patterns::team::tests::loops` has the other routes.

use amp_mesh_tests::{Json, Lab, assert_has, eventually, until};

use super::{alerts, assert_stays_idle, scripted};

#[test]
fn l4_two_agents_that_answer_each_task_with_another_are_stopped_with_one_alert() {
    let lab = Lab::new();
    let pair = [("a", "b"), ("b", "a")].map(|(name, other)| {
        let answer = format!("amp done ok; amp assign {other} once-more");
        scripted(&lab, name, &format!("case $PROMPT in *once-more*) {answer};; esac"))
    });
    let tasks = || pair.iter().map(|agent| agent.words("once-more").len()).sum::<usize>();
    lab.assign("a", "once-more");
    // Each task is an event of its own, since a loaded machine takes its time over fifty.
    (1..=51).for_each(|count| until("the next task is shown", || tasks() >= count));
    let alert = eventually("the person is told", || alerts(&lab).pop());
    assert_has(alert.text("preview"), "b has mail held");
    lab.await_state("b", "idle");
    assert_stays_idle(&lab, "b");
    assert_eq!((tasks(), alerts(&lab).len()), (51, 1));
    assert_eq!(lab.amp("task ls --open").json().column("state"), ["open"]);
    until("its caller knows", || lab.amp("task ls --open").json()[0]["waiting_for"] == "brake");

    lab.amp("unpause b").ok();
    until("it goes on", || tasks() > 53);
}

#[test]
fn l4_an_agents_own_schedule_that_never_rests_is_stopped() {
    let lab = Lab::new();
    lab.configure("[brakes]\nchain = 2\n");
    let agent = scripted(&lab, "a", "amp done ok");
    agent.run(&["amp", "schedule", "add", "again", "* * * * * *", "a", "once-more"]).exits(0);
    assert_has(
        eventually("the person is told", || alerts(&lab).pop()).text("preview"),
        "a has mail held",
    );
    assert_eq!(agent.prompts().len(), 2);
}
