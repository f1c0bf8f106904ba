//! A team whose files cannot be read, whose requests are refused, or whose clock was wrong.

use super::*;

const EIGHT_DAYS: Duration = Duration::from_secs(8 * 24 * 3600);

impl Office {
    /// Its roles, subscriptions and schedules.
    fn arrangements(&self) -> serde_json::Value {
        self.team.run(|it| {
            Ok(serde_json::json!([role::members(it)?, topic::list(it)?, schedule::list(it)?]))
        })
    }

    fn subscribe(&self, agent: usize) {
        let (topic, agent) = ("news".parse().unwrap(), self.others[agent].party.key);
        self.ask(Request::Subscribe(topic::Subscribe { topic, agent, wanted: true, quiet: false }));
    }

    fn publish(&self, from: usize) {
        let wish = topic::Publish { topic: "news".parse().unwrap(), quiet: false, has_ttl: false };
        let draft = Draft::new(self.team.party.address.clone(), Content::text("the news"));
        self.others[from].send(&self.team, Mark::Request(Request::Publish(wish)).put_on(draft));
        self.settle();
    }
}

#[test]
fn l1_a_mailbox_that_cannot_be_read_loses_no_role_subscription_schedule_or_run() {
    let mut office = Office::at("2027-01-01T12:00Z");
    office.schedule("0 * * * *");
    [A, B].into_iter().for_each(|agent| office.subscribe(agent));
    let before = office.arrangements();
    office.unreadable = ["me", "a"].map(|name| name.parse().unwrap()).into();
    office.subscribe(B);
    let agents = vec![office.others[B].party.key];
    office.ask(Request::Enrol(role::Enrol {
        role: "worker".parse().unwrap(),
        agents,
        wanted: true,
    }));
    assert_eq!(office.arrangements(), before);

    office.publish(B);
    office.pass(HOUR);
    office.unreadable.clear();
    office.settle();
    assert_eq!(office.others[A].waiting(), ["the news", "2027-01-01 08:00"]);
}

#[test]
fn l3_a_declaration_that_is_refused_changes_nothing() {
    let office = Office::at("2027-01-01T12:00Z");
    let declare = |agent: PublicKey, flows| {
        let (members, subscriptions) =
            (vec![(agent, vec!["coder".parse().unwrap()])], vec![("news".parse().unwrap(), agent)]);
        let _ = office.try_asking(Request::Declare(Declaration {
            source: "amp.toml".into(),
            members,
            subscriptions,
            flows,
        }));
    };
    declare(office.others[A].party.key, vec![office.flow("0 * * * *")]);
    let before = office.arrangements();
    assert!(before.to_string().contains("coder") && before.to_string().contains("nightly"));
    declare(PublicKey([7; 32]), Vec::new());
    assert_eq!(office.arrangements(), before);
}

#[test]
fn l6_what_is_published_waits_for_the_person_and_not_for_an_agent() {
    let mut office = Office::at("2027-01-01T12:00Z");
    [ME, A].into_iter().for_each(|reader| office.subscribe(reader));
    office.publish(B);
    office.pass(EIGHT_DAYS);
    assert_eq!([ME, A].map(|reader| office.others[reader].waiting().len()), [1, 0]);
}

#[test]
fn l8_a_schedule_goes_on_once_a_fast_clock_is_put_right() {
    let mut office = Office::at("2027-01-09T12:00Z");
    office.schedule("0 * * * *");
    assert_eq!(office.next_run(), "2027-01-09 08:00");
    office.set_clock(office.team.now - MINUTE / 2);
    assert_eq!(office.next_run(), "2027-01-09 09:00", "a small step back repeats nothing");
    office.set_clock(office.team.now - EIGHT_DAYS);
    assert_eq!(office.next_run(), "2027-01-01 10:00");
}

#[test]
fn l8_so_do_leases_pauses_between_attempts_and_breakers() {
    let mut office = Office::at("2027-01-09T12:00Z");
    office.see(B, Some(AgentState::Busy));
    let posting =
        board::Posting { role: "worker".parse().ok(), lease: Some(MINUTE), ..Default::default() };
    let order = task::order(
        office.team.party.address.clone(),
        "the job".into(),
        Terms::default(),
        100 * HOUR,
    );
    office.others[ME].send(&office.team, TeamOrder::Board(posting).attach_to(order));
    office.settle();
    // It lapses unseen, which earns it a pause.
    office.pass(MINUTE);
    office.team.run(|store| {
        office.with_context(store, |cx| breaker::tell(cx, "agent:a", breaker::News::Limit))
    });
    assert_eq!(office.begin(A), [""; 0]);

    office.set_clock(office.team.now - EIGHT_DAYS);
    office.settle();
    assert_eq!(office.begin(A), ["the job"]);

    office.set_clock(office.team.now - EIGHT_DAYS);
    office.see(B, Some(AgentState::Idle));
    assert_eq!(office.begin(B), [""; 0]);
    office.pass(MINUTE);
    let told = "the job --- An earlier attempt failed --- The lease of a ran out.";
    assert_eq!(office.begin(B), [told]);
}
