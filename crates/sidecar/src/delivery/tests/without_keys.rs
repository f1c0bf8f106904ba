//! The plugin, safe points within a turn, and usage limits.

use super::*;

pub(super) const BY_PLUGIN: Action = Offer(Route::Plugin);
const PUT_BACK: Action = Close(Status::Stored);

pub(super) fn with_plugin(state: AgentState) -> Rig {
    let mut rig = Rig::new(|policy| (policy.hooks, policy.method) = (true, Method::Plugin));
    rig.sight.plugin_listens = true;
    rig.show(state, Holds::Absent).run(1000);
    rig
}

fn limited() -> Rig {
    let mut rig = Rig::new(|policy| policy.hooks = true);
    rig.show(Limited, Holds::Absent);
    rig
}

#[test]
fn the_plugin_passes_a_draft_and_a_tmux_mode_but_no_turn_or_dialog() {
    for (state, beneath, offered) in [
        (Draft, Draft, true),
        (Blocked, Idle, true),
        (Blocked, Blocked, false),
        (Draft, Limited, false),
        (Busy, Busy, false),
    ] {
        let mut rig = with_plugin(state);
        rig.sight.beneath = beneath;
        assert_eq!(rig.mail().run(1000), Vec::from_iter(offered.then_some(BY_PLUGIN)), "{state}");
    }
}

#[test]
fn after_a_turn_that_ended_well_the_plugin_does_not_wait_for_the_screen() {
    for (beneath, last, offered) in [
        (Busy, Signal::Finished, true),
        (Busy, Signal::Other, false),
        (Blocked, Signal::Finished, false),
    ] {
        let mut rig = with_plugin(beneath);
        assert_eq!(rig.mail().run(1000), []);
        assert_eq!(
            rig.hook(Signal::TurnEnded).hook(last).run(0),
            Vec::from_iter(offered.then_some(BY_PLUGIN))
        );
    }
}

#[test]
fn mail_that_the_plugin_leaves_lying_or_refuses_is_typed() {
    let mut silent = with_plugin(Idle);
    silent.offers_are_taken = false;
    assert_eq!(silent.mail().run(1500), [BY_PLUGIN, Revoke, PUT_BACK, Claim, Paste]);

    let mut refusing = with_plugin(Idle);
    assert_eq!(refusing.mail().run(0), [BY_PLUGIN]);
    assert_eq!(refusing.hook(Signal::Refused(Nonce([2; 5]))).run(0), []);
    assert_eq!(refusing.hook(Signal::Refused(CLAIM)).run(0), [PUT_BACK, Claim, Paste]);
}

#[test]
fn mail_that_the_plugin_took_is_never_typed_and_may_wait_out_a_turn() {
    let mut rig = with_plugin(Idle);
    assert_eq!(rig.mail().run(0), [BY_PLUGIN]);
    assert_eq!(rig.show(Busy, Holds::Absent).run(HOUR), [Revoke]);
    assert_eq!(rig.show(Idle, Holds::Absent).run(12_000), [Close(Status::Uncertain)]);
    assert_eq!(rig.hook(Signal::Prompt(vec![CLAIM])).hook(Signal::TurnEnded).run(1000), [BY_HOOK]);
    assert_eq!(rig.mail().run(0), [Claim, Paste]);
}

#[test]
fn q4_only_urgent_mail_is_offered_at_a_safe_point() {
    let mut rig = with_plugin(Busy);
    assert_eq!(rig.mail().hook(Signal::SafePoint).run(1000), []);
    rig.machine.urgent_waits = true;
    assert_eq!(rig.hook(Signal::SafePoint).run(0), [Offer(Route::MidTurn)]);
    assert_eq!(rig.hook(Signal::SafePoint).run(0), []);
    assert_eq!(rig.hook(Signal::Prompt(vec![CLAIM])).run(0), [BY_HOOK]);
}

#[test]
fn s7_a_limit_is_probed_ever_more_seldom_and_never_with_mail() {
    let mut rig = limited();
    for seconds in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
        assert_eq!(rig.mail().run(seconds * 1000 - 1000), []);
        assert_eq!(rig.run(1100), [Probe, Paste]);
        assert_eq!(rig.show(Draft, Holds::Ours).run(100), [Enter]);
        assert_eq!(
            rig.show(Busy, Holds::Absent).hook(Signal::Prompt(vec![CLAIM])).run(0),
            [BY_HOOK]
        );
        rig.show(Limited, Holds::Absent).hook(Signal::TurnEnded);
    }
    assert_eq!(rig.show(Idle, Holds::Absent).mail().run(1000), [Claim, Paste]);
}

#[test]
fn s7_no_probe_comes_before_the_reset_or_into_a_dialog_or_a_persons_own_conversation() {
    let mut rig = limited();
    rig.machine.policy.probe_after = Duration::from_secs(3000);
    rig.sight.resets_in = Some(Duration::from_secs(600));
    assert_eq!(rig.mail().run(600_000), []);
    rig.sight.resets_in = None;
    assert_eq!(rig.run(1000), [Probe, Paste]);

    let mut dialog = limited();
    dialog.sight.at_prompt = false;
    assert_eq!(dialog.mail().run(2 * HOUR), []);
    assert_eq!(limited().hook(Signal::Prompt(Vec::new())).run(2 * HOUR), []);
}

#[test]
fn s7_mail_waits_for_the_screen_to_show_how_a_probe_has_ended() {
    let mut rig = limited();
    assert_eq!(rig.mail().run(30_100), [Probe, Paste]);
    assert_eq!(rig.show(Draft, Holds::Ours).run(100), [Enter]);
    rig.show(Busy, Holds::Absent).hook(Signal::Prompt(vec![CLAIM])).run(0);
    assert_eq!(rig.show(Idle, Holds::Absent).hook(Signal::TurnEnded).mail().run(900), []);
    assert_eq!(rig.show(Limited, Holds::Absent).run(10_000), []);
}

#[test]
fn s7_mail_waits_for_the_screen_to_show_why_a_turn_has_failed() {
    for (state, offered) in [(Limited, false), (Idle, true)] {
        let mut rig = with_plugin(Busy);
        rig.mail().run(100);
        rig.show(Idle, Holds::Absent).hook(Signal::Failed).hook(Signal::TurnEnded);
        assert_eq!(rig.run(900), []);
        assert_eq!(rig.show(state, Holds::Absent).run(500).is_empty(), !offered, "{state}");
    }
}
