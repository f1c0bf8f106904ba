//! A person's keys, a dialog that takes our Enter, and what `auto` does to stay clear of both.

use super::without_keys::{BY_PLUGIN, with_plugin};
use super::*;

fn key(second: u64, seconds_ago: u64, focus: Focus) -> Option<Keyboard> {
    Some(Keyboard { second, age: Duration::from_secs(seconds_ago), focus })
}

fn auto(state: AgentState) -> Rig {
    let mut rig = with_plugin(state);
    rig.machine.policy.method = Method::Auto;
    rig
}

#[test]
fn d9_nothing_is_typed_until_the_keyboard_has_been_quiet() {
    let mut rig = Rig::new(|_| {});
    for second in 0..100 {
        rig.sight.keyboard = key(second, 0, Focus::Pane);
        assert_eq!(rig.mail().run(1000), []);
    }
    // The age stays at zero, as it does when the wall clock has been put back.
    assert_eq!(rig.run(3000), [Claim, Paste]);

    rig.sight.keyboard = key(200, 0, Focus::Pane);
    assert_eq!(rig.show(Draft, Holds::Ours).run(2900), []);
    assert_eq!(rig.run(200), [Enter]);
}

#[test]
fn d9_an_idle_client_holds_nothing_and_one_that_types_elsewhere_only_for_a_moment() {
    let mut idle = Rig::new(|_| {});
    idle.sight.keyboard = key(1, 3, Focus::Pane);
    assert_eq!(idle.mail().run(0), [Claim, Paste]);

    let mut elsewhere = Rig::new(|_| {});
    elsewhere.sight.keyboard = key(1, 0, Focus::Elsewhere);
    assert_eq!(elsewhere.mail().run(400), []);
    elsewhere.sight.keyboard = key(2, 0, Focus::Elsewhere);
    assert_eq!(elsewhere.run(100), [Claim, Paste]);
    elsewhere.sight.keyboard = key(3, 0, Focus::Elsewhere);
    assert_eq!(elsewhere.show(Draft, Holds::Ours).run(0), [Enter]);
}

#[test]
fn d11_a_dialog_under_our_text_is_no_answer() {
    for (dialog, lasts) in [(Blocked, 30_000), (Unknown, 30_000)] {
        let mut rig = Rig::entered(|_| {});
        assert_eq!(rig.show(dialog, Holds::Passed { answered: true }).run(lasts), []);
        assert_eq!(rig.show(Draft, Holds::Ours).run(600).first(), Some(&Enter));
    }
}

#[test]
fn d11_text_that_comes_back_is_entered_unless_the_box_was_empty_or_it_would_run_again() {
    for (raw, emptied, entered) in
        [(false, false, true), (false, true, false), (true, false, false)]
    {
        let mut rig = Rig::entered(|policy| policy.raw = raw);
        assert_eq!(rig.show(Busy, Holds::Passed { answered: true }).run(HOUR), [BY_SCREEN]);
        if emptied {
            rig.show(Idle, Holds::Passed { answered: true }).run(1000);
        }
        assert_eq!(rig.show(Draft, Holds::Ours).run(300), Vec::from_iter(entered.then_some(Enter)));
    }
}

#[test]
fn d11_the_key_that_closes_a_dialog_does_not_leave_our_text_in_the_box() {
    let mut rig = Rig::entered(|_| {});
    assert_eq!(rig.show(Busy, Holds::Passed { answered: true }).run(HOUR), [BY_SCREEN]);
    rig.sight.keyboard = key(1, 0, Focus::Pane);
    assert_eq!(rig.show(Draft, Holds::Ours).run(2900), []);
    assert_eq!(rig.run(2000).first(), Some(&Enter));
}

#[test]
fn auto_types_only_into_an_idle_pane_with_nobody_at_it() {
    for (keyboard, first) in [
        (None, Claim),
        (key(1, 60, Focus::Pane), Claim),
        (key(1, 10, Focus::Elsewhere), Claim),
        (key(1, 0, Focus::Pane), BY_PLUGIN),
        (key(1, 10, Focus::Pane), BY_PLUGIN),
        (key(1, 60, Focus::PaneUntimed), BY_PLUGIN),
    ] {
        let mut rig = auto(Idle);
        rig.sight.keyboard = keyboard;
        assert_eq!(rig.mail().run(0)[0], first, "{keyboard:?}");
    }
    assert_eq!(auto(Draft).mail().run(0), [BY_PLUGIN]);

    let mut typing = with_plugin(Draft);
    typing.machine.policy.method = Method::Typing;
    assert_eq!(typing.mail().run(HOUR), []);
}

#[test]
fn auto_follows_a_turn_by_the_plugin_and_then_types_again() {
    let mut rig = auto(Busy);
    assert_eq!(rig.mail().run(1000), []);
    assert_eq!(rig.hook(Signal::TurnEnded).show(Idle, Holds::Absent).run(100), [BY_PLUGIN]);
    assert_eq!(rig.hook(Signal::Prompt(vec![CLAIM])).hook(Signal::TurnEnded).run(1000), [BY_HOOK]);
    assert_eq!(rig.mail().run(0), [Claim, Paste]);
}

#[test]
fn auto_does_not_type_while_background_work_may_open_a_dialog() {
    for (later, first) in [(true, BY_PLUGIN), (false, Claim)] {
        let mut rig = auto(Idle);
        rig.hook(Signal::Background(true)).hook(Signal::Background(later)).run(1000);
        assert_eq!(rig.mail().run(0)[0], first);
    }
}

#[test]
fn auto_passes_an_unknown_screen_only_outside_a_turn() {
    let mut rig = auto(Unknown);
    assert_eq!(rig.hook(Signal::Prompt(Vec::new())).mail().run(30_000), []);
    assert_eq!(rig.hook(Signal::TurnEnded).run(100), [BY_PLUGIN]);
    assert_eq!(rig.run(30_000), [Revoke], "it may be a dialog, behind which the text waits");
}

#[test]
fn auto_erases_what_esc_put_back_before_it_tries_the_plugin() {
    let mut rig = Rig::entered(|policy| (policy.hooks, policy.can_erase) = (true, true));
    rig.sight.plugin_listens = true;
    assert_eq!(rig.hook(Signal::Prompt(vec![CLAIM])).run(0), [BY_HOOK]);
    assert_eq!(rig.show(Draft, Holds::Ours).mail().run(5000), [Erase]);
}

#[test]
fn a_turn_that_has_just_begun_is_not_taken_for_rest_until_the_next_look() {
    for state in [Idle, Draft] {
        let mut rig = auto(state);
        assert_eq!(rig.machine.state_for_mail(), Some(Idle));
        assert_ne!(rig.hook(Signal::Prompt(vec![CLAIM])).machine.state_for_mail(), Some(Idle));
    }
}
