//! A prompt that our hook has reported, while the user's own hooks may still block it.

use super::*;

/// Our hook has named the claim, and said where the transcript is.
fn reported() -> Rig {
    let mut rig = Rig::entered(|it| (it.hooks, it.transcript, it.can_erase) = (true, true, true));
    rig.hook(Signal::Transcript("transcript".into(), 0)).hook(Signal::Prompt(vec![CLAIM]));
    assert_eq!(rig.show(Busy, Holds::Absent).run(HOUR), []);
    rig
}

#[test]
fn d2_the_transcript_or_a_tool_call_proves_a_prompt() {
    let mut rig = reported();
    rig.sight.uptake = Uptake::Taken;
    assert_eq!(rig.run(1000), [BY_HOOK]);
    assert_eq!(reported().hook(Signal::ToolUsed).run(0), [BY_HOOK]);
}

#[test]
fn d2_the_end_of_its_turn_proves_a_prompt_only_where_there_is_no_transcript() {
    for (uptake, end) in [
        (Uptake::Unrecorded, BY_HOOK),
        (Uptake::Unknown, Close(Status::Uncertain)),
        (Uptake::Refused, Action::Refuse),
        (Uptake::Stopped, Action::Abandon),
    ] {
        let mut rig = reported();
        rig.sight.uptake = uptake;
        rig.machine.on_mail(false, rig.now);
        assert_eq!(rig.hook(Signal::TurnEnded).show(Idle, Holds::Absent).run(HOUR), [end]);
    }
}

#[test]
fn d2_once_a_turn_has_left_no_transcript_mail_does_not_wait_for_the_end_of_the_next() {
    let mut rig = reported();
    rig.sight.uptake = Uptake::Unrecorded;
    assert_eq!(rig.run(HOUR), [], "a slow hook may come before the first line");
    assert_eq!(rig.hook(Signal::TurnEnded).show(Idle, Holds::Absent).run(2000), [BY_HOOK]);

    assert_eq!(rig.mail().run(0), [Claim, Paste]);
    assert_eq!(rig.show(Draft, Holds::Ours).run(0), [Enter]);
    rig.hook(Signal::Transcript("transcript".into(), 0)).hook(Signal::Prompt(vec![CLAIM]));
    assert_eq!(rig.show(Busy, Holds::Absent).run(4000), []);
    assert_eq!(rig.run(4000), [BY_HOOK]);
}

#[test]
fn d2_the_end_of_another_turn_proves_nothing() {
    let mut rig = reported();
    rig.hook(Signal::Notice).hook(Signal::TurnEnded);
    assert_eq!(rig.show(Idle, Holds::Absent).run(HOUR), [Close(Status::Uncertain)]);
}

#[test]
fn d2_a_refused_prompt_that_is_put_back_is_erased_and_never_entered_again() {
    let mut rig = reported();
    rig.sight.uptake = Uptake::Refused;
    rig.machine.on_mail(false, rig.now);
    assert_eq!(rig.show(Draft, Holds::Ours).run(5000), [Action::Refuse, Erase]);
}

#[test]
fn d2_a_replayed_prompt_of_a_closed_claim_changes_nothing_without_proof() {
    for uptake in [Uptake::Refused, Uptake::Unknown] {
        let mut rig = Rig::new(|it| (it.hooks, it.transcript) = (true, true));
        rig.machine.on_recovered(CLAIM, false, rig.now);
        rig.sight.uptake = uptake;
        rig.hook(Signal::Transcript("transcript".into(), 0)).hook(Signal::Prompt(vec![CLAIM]));
        assert_eq!(rig.run(HOUR), []);
    }
}

#[test]
fn d2_a_refusal_that_names_no_prompt_is_ours_only_if_no_hook_follows() {
    let suspected = || {
        let mut rig = Rig::entered(|it| it.hooks = true);
        rig.sight.uptake = Uptake::Suspect;
        rig.machine.on_mail(false, rig.now);
        assert_eq!(rig.show(Idle, Holds::Absent).run(1000), []);
        rig
    };
    assert_eq!(suspected().run(HOUR), [Action::Refuse]);
    assert_eq!(suspected().hook(Signal::Prompt(vec![CLAIM])).run(HOUR), [BY_HOOK]);
}

#[test]
fn d1_a_prompt_that_went_to_a_subagent_is_not_delivered() {
    let mut rig = Rig::entered(|it| it.hooks = true);
    rig.show(Busy, Holds::Absent).hook(Signal::Strayed(vec![CLAIM]));
    assert_eq!(rig.run(HOUR), [Close(Status::Uncertain)]);
}
