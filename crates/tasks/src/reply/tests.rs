use std::time::Duration;

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::Claim;
use amp_mesh_protocol::{Content, Evidence, MessageId, Nonce, Status};

use super::*;
use crate::task::{Cause, Terms, order, stall};
use crate::testing::{Agent, HOUR, ROOMY};

impl Agent {
    fn with_hooks(name: &str) -> Self {
        let agent = Self::named(name);
        agent.run(|store| Conversation::default().save(store));
        agent
    }

    fn hook(&self, event: TurnEvent) {
        self.run(|store| {
            let mut conversation = Conversation::load(store)?.unwrap();
            conversation.follow(store, event)?;
            conversation.save(store)
        });
    }

    /// Claims all waiting mail.
    fn open_claim(&mut self) -> Claim {
        self.pass(Duration::from_secs(1));
        let id = Nonce::random();
        self.run(|store| {
            let messages = store.waiting(1 << 20, true)?.iter().map(|it| it.envelope.id).collect();
            let (text, pointers) = Default::default();
            let claim = Claim { id, target: id, text, messages, pointers, open: true };
            store.open_claim(&claim).map(|()| claim)
        })
    }

    fn begin_turn(&mut self) {
        let claim = self.open_claim();
        self.run(|store| store.close_claim(&claim, Status::Delivered(Evidence::Hook)));
        self.hook(TurnEvent::Prompt { at: self.now, claims: vec![claim.id] });
    }

    fn end_turn(&self, answer: &str, jobs: &[&str]) {
        let background = Some(jobs.iter().map(|job| job.to_string()).collect());
        let answer = Some(answer.into());
        let end = TurnEnd { at: self.now, answer, background, ..TurnEnd::default() };
        self.hook(TurnEvent::End(end));
    }

    fn answers(&mut self, answer: &str) {
        self.begin_turn();
        self.end_turn(answer, &[]);
    }

    fn write(&self, to: &Self, text: &str, answered: Option<MessageId>) -> MessageId {
        let draft = Draft::new(to.party.address.clone(), Content::text(text));
        let answered = answered.map(|id| self.run(|store| store.summary(id)));
        let id = self.send(to, answered.iter().fold(draft, Draft::in_reply_to));
        self.post(to);
        id
    }

    /// What `from` has sent that still waits.
    fn mail_from(&self, from: &Self) -> Vec<String> {
        from.post(self);
        self.waiting()
    }

    fn reply_to(&self, id: MessageId) -> Option<Reply> {
        match self.run(|store| search(store, Request { id, since: 0 }))? {
            Progress::Found(reply) => Some(reply),
            Progress::Searched(_) => None,
        }
    }
}

fn team() -> (Agent, Agent, Agent) {
    (Agent::named("me"), Agent::with_hooks("coder"), Agent::with_hooks("reviewer"))
}

#[test]
fn w4_a_plain_answer_is_the_reply_once_for_each_sender() {
    let (me, mut coder, reviewer) = team();
    let asked = [me.write(&coder, "How many?", None), me.write(&coder, "And which?", None)];
    reviewer.write(&coder, "Tell me too.", None);
    coder.answers("Three.");
    assert_eq!([me.mail_from(&coder), reviewer.mail_from(&coder)], [["Three."]; 2]);
    assert!(asked.iter().all(|id| me.reply_to(*id).is_some_and(|reply| !reply.more)));
}

#[test]
fn w4_an_agent_that_replies_itself_sends_nothing_more() {
    for names_it in [true, false] {
        let (me, mut coder, _) = team();
        let asked = me.write(&coder, "How many?", None);
        coder.begin_turn();
        coder.write(&me, "Three.", names_it.then_some(asked));
        coder.end_turn("I have told them.", &[]);
        assert_eq!(me.mail_from(&coder), ["Three."]);
    }
}

#[test]
fn w4_two_agents_come_to_rest_even_if_every_answer_is_a_question() {
    let (_, mut coder, mut reviewer) = team();
    coder.write(&reviewer, "Is it safe?", None);
    reviewer.answers("Is what safe?");
    assert_eq!(coder.mail_from(&reviewer), ["Is what safe?"]);
    coder.answers("Why do you ask?");
    assert_eq!(reviewer.mail_from(&coder), [""; 0]);
}

#[test]
fn a_reply_is_answered_only_if_it_asks_or_its_author_started_the_thread() {
    let (_, mut coder, mut reviewer) = team();
    let asked = coder.write(&reviewer, "Please review.", None);
    reviewer.begin_turn();
    let review = reviewer.write(&coder, "Line 3 is wrong.", Some(asked));
    reviewer.end_turn("Sent.", &[]);
    coder.begin_turn();
    let again = coder.write(&reviewer, "Fixed. Look again.", Some(review));
    coder.end_turn("I have asked again.", &[]);
    assert_eq!(reviewer.mail_from(&coder), ["Fixed. Look again."]);
    reviewer.answers("It is right now.");
    assert_eq!(coder.mail_from(&reviewer), ["It is right now."]);
    coder.answers("Good.");

    reviewer.write(&coder, "Is it pushed?", Some(again));
    coder.answers("Yes.");
    assert_eq!(reviewer.mail_from(&coder), ["Yes."]);
}

#[test]
fn w4_what_follows_a_colleagues_answer_goes_to_whoever_first_asked_through_any_depth() {
    let (me, mut coder, mut reviewer) = team();
    let mut expert = Agent::with_hooks("expert");
    let asked = me.write(&coder, "Fix it, and have it checked.", None);
    coder.begin_turn();
    coder.write(&reviewer, "Check it.", None);
    coder.end_turn("I have asked.", &[]);
    reviewer.begin_turn();
    reviewer.write(&expert, "What do you think?", None);
    reviewer.end_turn("One moment.", &[]);
    reviewer.post(&coder);
    coder.answers("Still waiting.");
    expert.answers("Sound.");
    expert.post(&reviewer);
    reviewer.answers("Approved.");
    reviewer.post(&coder);
    coder.answers("Fixed and approved.");
    assert_eq!(me.mail_from(&coder), ["I have asked.", "Still waiting.", "Fixed and approved."]);
    assert!(me.reply_to(asked).unwrap().more);
    assert_eq!([reviewer.mail_from(&coder), expert.mail_from(&reviewer)], [[""; 0]; 2]);
}

#[test]
fn what_follows_the_result_of_a_task_goes_to_whoever_first_asked() {
    let (me, mut coder, reviewer) = team();
    me.write(&coder, "Have it checked.", None);
    coder.begin_turn();
    let to = reviewer.party.address.clone();
    let task = coder.send(&reviewer, order(to, "Check it.".into(), Terms::default(), HOUR));
    coder.end_turn("Assigned.", &[]);
    coder.post(&reviewer);
    reviewer.done(Some(task), "Fine.").unwrap();
    reviewer.post(&coder);
    coder.answers("It is fine.");
    assert_eq!(me.mail_from(&coder), ["Assigned.", "It is fine."]);
}

#[test]
fn what_follows_a_background_job_goes_to_whoever_it_was_started_for() {
    let (me, mut coder, reviewer) = team();
    me.write(&coder, "Run the tests.", None);
    coder.begin_turn();
    coder.end_turn("Running.", &["tests"]);
    reviewer.write(&coder, "Start the server.", None);
    coder.begin_turn();
    coder.end_turn("Started.", &["tests", "server"]);
    coder.hook(TurnEvent::Notice { at: coder.now });
    coder.end_turn("All pass.", &["server"]);
    assert_eq!(me.mail_from(&coder), ["Running.", "All pass."]);
    assert_eq!(reviewer.mail_from(&coder), ["Started."]);
}

#[test]
fn what_the_person_is_told_at_the_pane_goes_to_nobody() {
    let (_, mut coder, reviewer) = team();
    let asked = reviewer.write(&coder, "How many?", None);
    coder.begin_turn();
    // The person presses Esc, and asks something of their own.
    coder.hook(TurnEvent::End(TurnEnd { at: coder.now, ..TurnEnd::default() }));
    coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
    coder.end_turn("A secret.", &["job"]);
    coder.hook(TurnEvent::Notice { at: coder.now });
    coder.end_turn("Another secret.", &[]);
    let notice =
        format!("There is no answer to {}: coder ended its turn without one.", asked.short());
    assert_eq!(reviewer.mail_from(&coder), [notice]);
}

#[test]
fn w3_an_error_is_no_answer_and_the_one_after_it_is() {
    let (me, mut coder, _) = team();
    me.write(&coder, "How many?", None);
    coder.begin_turn();
    let error = Some("API Error: 529".to_owned());
    coder.hook(TurnEvent::End(TurnEnd {
        at: coder.now,
        answer: error.clone(),
        error,
        ..TurnEnd::default()
    }));
    coder.answers("Three.");
    assert_eq!(me.mail_from(&coder), ["Three."]);
}

#[test]
fn a_task_or_a_quiet_note_is_not_answered() {
    let (me, mut coder, _) = team();
    let to = coder.party.address.clone();
    me.send(&coder, order(to.clone(), "Fix it?".into(), Terms::default(), HOUR));
    me.send(&coder, Draft { quiet: true, ..Draft::new(to, Content::text("Lunch?")) });
    me.post(&coder);
    coder.answers("Fixed.");
    assert_eq!(me.mail_from(&coder), [""; 0]);
}

#[test]
fn what_follows_the_persons_job_goes_to_nobody_who_has_asked_since() {
    for ends_within_their_turn in [false, true] {
        let (_, mut coder, reviewer) = team();
        coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
        coder.end_turn("Started.", &["job"]);
        reviewer.write(&coder, "How many?", None);
        coder.begin_turn();
        coder.end_turn("Three.", if ends_within_their_turn { &[] } else { &["job"] });
        coder.hook(TurnEvent::Notice { at: coder.now });
        coder.end_turn("A secret.", &[]);
        assert_eq!(reviewer.mail_from(&coder), ["Three."]);
    }
}

#[test]
fn what_follows_a_job_that_was_too_short_to_be_listed_goes_to_whoever_asked() {
    let (me, mut coder, _) = team();
    me.write(&coder, "Run the tests.", None);
    coder.answers("Running.");
    coder.hook(TurnEvent::Notice { at: coder.now });
    coder.end_turn("All pass.", &[]);
    assert_eq!(me.mail_from(&coder), ["Running.", "All pass."]);
}

#[test]
fn a_job_that_has_ended_unseen_brings_its_asker_no_later_answer() {
    for is_relaunched in [false, true] {
        let (me, mut coder, reviewer) = team();
        reviewer.write(&coder, "Start the server.", None);
        coder.begin_turn();
        coder.end_turn("Started.", &["server"]);
        if is_relaunched {
            coder.hook(TurnEvent::Launched);
        } else {
            coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
            coder.end_turn("I have stopped it.", &[]);
        }
        me.write(&coder, "How many?", None);
        coder.answers("Three.");
        assert_eq!(reviewer.mail_from(&coder), ["Started."]);
    }
}

#[test]
fn the_persons_prompt_after_an_error_is_answered_to_no_asker_and_no_caller() {
    let (me, mut coder, reviewer) = team();
    let to = coder.party.address.clone();
    let task = me.send(&coder, order(to, "Fix it.".into(), Terms::default(), HOUR));
    me.post(&coder);
    reviewer.write(&coder, "How many?", None);
    coder.begin_turn();
    let error = Some("API Error: 529".to_owned());
    coder.hook(TurnEvent::End(TurnEnd { at: coder.now, error, ..TurnEnd::default() }));
    coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
    coder.end_turn("A secret.", &[]);
    coder.run(|store| stall::give_up(store, task));
    assert!(reviewer.mail_from(&coder)[0].ends_with("was talking with the person at its pane."));
    assert!(!me.mail_from(&coder)[0].contains("A secret."));
}

#[test]
fn a_word_of_the_persons_within_a_turn_keeps_its_answer_on_this_host() {
    for (name, is_answered) in [("reviewer", true), ("reviewer@far", false)] {
        let (mut coder, asker) = (Agent::with_hooks("coder"), Agent::named(name));
        asker.write(&coder, "How many?", None);
        coder.begin_turn();
        coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
        coder.end_turn("Three.", &[]);
        assert_eq!(asker.mail_from(&coder) == ["Three."], is_answered);
    }
}

#[test]
fn w4_a_request_that_names_somebody_elses_message_is_answered() {
    let (me, mut coder, mut reviewer) = team();
    let asked = me.write(&coder, "Fix it, and have it checked.", None);
    coder.begin_turn();
    coder.write(&reviewer, "Please check my fix.", Some(asked));
    coder.end_turn("I have asked.", &[]);
    reviewer.answers("Sound.");
    reviewer.post(&coder);
    coder.answers("Fixed and checked.");
    assert_eq!(me.mail_from(&coder), ["I have asked.", "Fixed and checked."]);
}

#[test]
fn w2_a_worker_goes_on_waiting_for_a_colleague_who_is_waiting_too() {
    let (me, mut coder, mut reviewer) = team();
    let to = coder.party.address.clone();
    let task = me.send(&coder, order(to, "Fix it.".into(), Terms::default(), HOUR));
    me.post(&coder);
    coder.begin_turn();
    coder.write(&reviewer, "Is it safe?", None);
    coder.end_turn("I have asked.", &[]);
    reviewer.begin_turn();
    reviewer.end_turn("One moment.", &["tests"]);
    reviewer.post(&coder);
    coder.answers("Still waiting.");
    assert_eq!(coder.task(task).asked.len(), 1);
    reviewer.hook(TurnEvent::Notice { at: reviewer.now });
    reviewer.end_turn("It is safe.", &[]);
    reviewer.post(&coder);
    coder.answers("Good.");
    assert_eq!(coder.task(task).asked, []);
}

#[test]
fn three_agents_who_ask_each_other_come_to_rest() {
    let (mut a, mut b, mut c) =
        (Agent::with_hooks("a"), Agent::with_hooks("b"), Agent::with_hooks("c"));
    Agent::named("me").write(&a, "Ask b.", None);
    a.begin_turn();
    a.write(&b, "What do you say?", None);
    b.begin_turn();
    b.write(&c, "What do you say?", None);
    b.end_turn("I have asked c.", &[]);
    c.begin_turn();
    let last = c.write(&a, "What do you say?", None);
    c.end_turn("I have asked a.", &[]);
    a.pass(Duration::from_secs(1));
    a.run(|store| store.fetched(last));
    a.end_turn("Yes.", &[]);
    for _ in 0..4 {
        a.post(&c);
        c.answers("Yes.");
        c.post(&b);
        b.answers("Yes.");
        b.post(&a);
        a.answers("Yes.");
    }
    assert_eq!(c.mail_from(&a), [""; 0]);
}

#[test]
fn a_turn_that_fetches_hundreds_of_messages_still_answers_the_one_that_began_it() {
    let (me, mut coder, reviewer) = team();
    me.write(&coder, "Sum it up.", None);
    coder.begin_turn();
    let to = coder.party.address.clone();
    let note = || Draft { quiet: true, ..Draft::new(to.clone(), Content::text("news")) };
    let notes = reviewer.run(|store| {
        (0..300)
            .map(|_| Ok(store.send(note(), &coder.party, ROOMY)?.0))
            .collect::<Outcome<Vec<_>>>()
    });
    (0..2).for_each(|_| reviewer.post(&coder));
    coder.run(|store| notes.iter().try_for_each(|id| store.fetched(*id).map(drop)));
    coder.end_turn("All is well.", &[]);
    assert_eq!(me.mail_from(&coder), ["All is well."]);
}

#[test]
fn what_an_agent_wrote_before_it_saw_a_question_is_not_the_reply() {
    let (mut me, mut coder, _) = team();
    let asked = me.write(&coder, "How many?", None);
    coder.write(&me, "The build is green.", None);
    me.pass(Duration::from_secs(3));
    coder.begin_turn();
    coder.post(&me);
    assert_eq!(me.reply_to(asked), None);
    let reply = coder.write(&me, "Three.", None);
    assert_eq!(me.reply_to(asked).map(|it| it.id), Some(reply));
}

#[test]
fn d2_mail_that_was_refused_in_a_batch_is_answered_when_it_goes_in_alone() {
    let (me, mut coder, _) = team();
    me.write(&coder, "How many?", None);
    me.write(&coder, "And which?", None);
    let claim = coder.open_claim();
    coder.hook(TurnEvent::Prompt { at: coder.now, claims: vec![claim.id] });
    coder.hook(TurnEvent::End(TurnEnd { at: coder.now, ..TurnEnd::default() }));
    assert_eq!(coder.run(|store| crate::refusal::close(store, &claim, "no")), 2);
    coder.answers("Three.");
    assert_eq!(me.mail_from(&coder), ["Three."]);
}

impl Agent {
    fn assign(&self, worker: &Self, text: &str) -> MessageId {
        let to = worker.party.address.clone();
        let id = self.send(worker, order(to, text.into(), Terms::default(), HOUR));
        self.post(worker);
        id
    }

    fn ticks(&mut self, answer: &str, jobs: &[&str]) {
        self.pass(Duration::from_secs(60));
        self.hook(TurnEvent::Notice { at: self.now });
        self.end_turn(answer, jobs);
    }
}

#[test]
fn a_timer_that_repeats_is_answered_only_to_whoever_had_it_set() {
    let (me, mut coder, reviewer) = team();
    reviewer.write(&coder, "Start the server.", None);
    coder.begin_turn();
    coder.end_turn("Started.", &["server"]);
    me.write(&coder, "Tell me every minute.", None);
    coder.begin_turn();
    coder.end_turn("I will.", &["server", "timer:a"]);
    reviewer.write(&coder, "How many?", None);
    coder.begin_turn();
    coder.end_turn("Three.", &["server", "timer:a"]);
    coder.ticks("One.", &["server", "timer:a"]);
    coder.ticks("Two.", &["server", "timer:a"]);
    assert_eq!(me.mail_from(&coder), ["I will.", "One.", "Two."]);
    assert_eq!(reviewer.mail_from(&coder), ["Started.", "Three."]);
}

#[test]
fn w5_a_task_that_waits_keeps_no_answer_to_another_task_or_to_the_persons_job() {
    let (me, mut coder, _) = team();
    coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
    coder.end_turn("Started.", &["job"]);
    let tasks = [("First.", "Waiting."), ("Second.", "Done.")].map(|(text, answer)| {
        let id = me.assign(&coder, text);
        coder.begin_turn();
        coder.end_turn(answer, &["job"]);
        id
    });
    coder.ticks("A secret.", &[]);
    assert_eq!(tasks.map(|id| coder.task(id).last_said.unwrap()), ["Waiting.", "Done."]);
}

#[test]
fn w2_a_worker_with_no_tools_finishes_when_the_person_answers_at_its_pane() {
    let (me, mut coder, _) = team();
    let task = me.assign(&coder, "Fix it.");
    coder.answers("QUESTION: Which one?");
    coder.run(stall::accept_answers);
    for answer in ["I need a file.", "Fixed."] {
        coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
        coder.end_turn(answer, &[]);
    }
    assert_eq!(coder.task(task).last_said.unwrap(), "Fixed.");
    assert_eq!(coder.run(stall::accept_answers), [task]);
    assert_eq!(coder.cause(task), Some(Cause::Answered));
}

#[test]
fn w2_a_worker_waits_for_a_question_that_went_to_its_caller_as_its_reply() {
    let (me, mut coder, _) = team();
    let task = me.assign(&coder, "Fix it.");
    coder.begin_turn();
    let asked = coder.write(&me, "Which database?", None);
    coder.end_turn("I have asked.", &[]);
    me.write(&coder, "SQLite.", Some(asked));
    coder.answers("And which port?");
    assert_eq!(
        Vec::from_iter(coder.task(task).asked.into_iter().map(|it| it.text)),
        ["And which port?"]
    );
}

#[test]
fn an_answer_after_a_result_that_came_within_the_turn_is_the_last() {
    let (me, mut coder, reviewer) = team();
    let asked = me.write(&coder, "Is it safe?", None);
    coder.begin_turn();
    let task = coder.assign(&reviewer, "Check it.");
    reviewer.run(|store| store.fetched(task));
    reviewer.done(Some(task), "Safe.").unwrap();
    reviewer.post(&coder);
    let result = coder.run(|store| store.waiting(1 << 20, true))[0].envelope.id;
    coder.run(|store| store.fetched(result));
    coder.end_turn("It is safe.", &[]);
    coder.post(&me);
    assert_eq!(me.reply_to(asked).map(|reply| reply.more), Some(false));
}

#[test]
fn one_reply_to_two_messages_reaches_both_who_first_asked() {
    let (me, mut coder, mut reviewer) = team();
    let lead = Agent::named("lead");
    for asker in [&me, &lead] {
        asker.write(&coder, "Have it checked.", None);
        coder.begin_turn();
        coder.write(&reviewer, "Check this.", None);
        coder.end_turn("Asked.", &[]);
    }
    reviewer.answers("Both are fine.");
    reviewer.post(&coder);
    coder.answers("It is fine.");
    assert_eq!([me.mail_from(&coder), lead.mail_from(&coder)], [["Asked.", "It is fine."]; 2]);
}

#[test]
fn a_colleagues_answer_has_the_audience_of_the_chat_that_first_asked() {
    let (me, mut coder, mut reviewer) = team();
    let chat = Agent::named("chat");
    let asked = chat.write(&coder, "Is it safe?", None);
    coder.begin_turn();
    coder.write(&reviewer, "Check this.", None);
    coder.end_turn("Asked.", &[]);
    reviewer.answers("Fine.");
    reviewer.post(&coder);
    me.assign(&coder, "Fix it.");
    let audiences = coder.run(|store| {
        let conversation = Conversation::load(store)?.unwrap();
        let waiting = store.waiting(1 << 20, true)?;
        Ok(Vec::from_iter(waiting.iter().map(|it| conversation.audience(store, &it.envelope))))
    });
    assert_eq!(audiences, [Audience::Thread(chat.party.key, asked), Audience::ThisHost].map(Some));
}

#[test]
fn a_job_that_has_ended_in_the_persons_turn_is_not_told_to_whoever_has_a_server() {
    let (_, mut coder, reviewer) = team();
    reviewer.write(&coder, "Start the server.", None);
    coder.begin_turn();
    coder.end_turn("Started.", &["server"]);
    coder.hook(TurnEvent::Prompt { at: coder.now, claims: Vec::new() });
    coder.end_turn("Running.", &["server"]);
    coder.hook(TurnEvent::Notice { at: coder.now });
    coder.end_turn("A secret.", &["server"]);
    assert_eq!(reviewer.mail_from(&coder), ["Started."]);
}

#[test]
fn w2_an_answer_by_mail_finishes_only_its_own_task_of_a_worker_with_no_tools() {
    let (me, mut coder, _) = team();
    coder.run(|store| {
        let mut conversation = Conversation::default();
        conversation.answers_in_place = true;
        conversation.save(store)
    });
    let [first, second] = ["First.", "Second."].map(|text| {
        let id = me.assign(&coder, text);
        coder.answers("QUESTION: Which one?");
        coder.run(stall::accept_answers);
        id
    });
    coder.post(&me);
    me.write(&coder, "That one.", Some(coder.task(first).asked[0].id));
    coder.answers("Fixed. Do you want tests too?");
    assert_eq!(coder.task(first).asked, []);
    assert_eq!(coder.run(stall::accept_answers), [first]);
    assert_eq!(coder.cause(second), None);
}
