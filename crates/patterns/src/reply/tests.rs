use std::time::Duration;

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::store::Claim;
use amp_mesh_protocol::{Content, Evidence, MessageId, Nonce, Status};

use super::*;
use crate::task::{Terms, order};
use crate::testing::{Agent, HOUR};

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

    /// Types all waiting mail.
    fn begin_turn(&mut self) {
        self.pass(Duration::from_secs(1));
        let id = Nonce::random();
        self.run(|store| {
            let messages = store.waiting(1 << 20, true)?.iter().map(|it| it.envelope.id).collect();
            let (text, pointers) = Default::default();
            let claim = Claim { id, target: id, text, messages, pointers, open: true };
            store.open_claim(&claim)?;
            store.close_claim(&claim, Status::Delivered(Evidence::Hook))
        });
        self.hook(TurnEvent::Prompt { at: self.now, claims: vec![id] });
    }

    fn end_turn(&self, answer: &str, jobs: &[&str]) {
        let background = Some(jobs.iter().map(|job| job.to_string()).collect());
        let end = TurnEnd { at: self.now, answer: Some(answer.into()), error: None, background };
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
        background: None,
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
