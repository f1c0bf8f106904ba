//! The default way of delivery, into the real Claude Code and OpenCode.

use amp_mesh_tests::mock::Reply;
use amp_mesh_tests::real::Cli;
use amp_mesh_tests::{assert_has, assert_lacks, until};

use crate::session::{Session, for_each_cli, with_session};
use crate::short;

for_each_cli!(mail_is_typed_unless_something_is_in_the_way: claude Claude, opencode OpenCode);

/// Whether amp typed while `deliver` ran.
fn types(session: &Session, deliver: impl FnOnce()) -> bool {
    let latest_claim = || session.pane.format("#{=10:@amp_claim}");
    let before = latest_claim();
    deliver();
    latest_claim() != before
}

fn mail_is_typed_unless_something_is_in_the_way(cli: Cli) {
    with_session(
        cli,
        |_| {},
        |session| {
            let Session { lab, mock, pane, .. } = session;
            let deliver =
                |body: &str| mock.await_request(short(&lab.deliver(cli.name(), body))).news;
            session.tell("first words");
            until("the plugin listens", || !lab.processes_with(" inlet --home").is_empty());
            assert!(types(session, || drop(session.tell("to an idle pane"))));

            pane.enter_copy_mode();
            assert!(!types(session, || assert_has(deliver("under copy mode"), "under copy mode")));
            pane.leave_copy_mode();
            lab.await_state(cli.name(), "idle");

            let mut client = pane.attach("");
            lab.await_state(cli.name(), "idle");
            client.write_text("half a thought");
            assert!(!types(session, || assert_lacks(deliver("past a person"), "half a thought")));
            pane.await_text("half a thought");
            drop(client);
            until("the person has left", || pane.format("#{session_attached}") == "0");
            assert!(!types(session, || assert_lacks(deliver("past a draft"), "half a thought")));

            mock.when("half a thought", |_| Reply::Hold);
            lab.await_state(cli.name(), "draft");
            pane.press("Enter");
            mock.await_request("half a thought");
            let id = session.hold("busy");
            mock.release();
            assert!(!types(session, || drop(session.assert_arrives(&id))));
            if cli == Cli::OpenCode {
                a_switch_of_agent_is_not_gone_around(session);
            } else {
                background_work_is_not_raced(session);
            }
        },
    );
}

/// The plugin would prompt the earlier agent, which may write where this one may not.
fn a_switch_of_agent_is_not_gone_around(session: &Session) {
    session.pane.press("Tab");
    session.pane.await_text("Plan ·");
    session.pane.enter_copy_mode();
    let id = session.hold("blocked");
    session.lab.amp("wait opencode --state busy,idle --timeout 1s").exits(3);
    assert!(types(session, || {
        session.pane.leave_copy_mode();
        session.assert_arrives(&id);
    }));
}

fn background_work_is_not_raced(session: &Session) {
    session.mock.when("start a job", |_| Reply::Background("sleep 600"));
    session.tell("start a job");
    assert!(!types(session, || drop(session.tell("beside the job"))));
}
