//! Refusals, panics, wrong clocks and long waits.

use amp_mesh_host::{Directory, Home, NewMailbox};
use amp_mesh_link::Frame;
use amp_mesh_protocol::{Kind, Name, PublicKey, err};

use super::*;
use crate::brakes::{Adjustment, Brake};
use crate::{Answer, Carrier, Mailbox, Summary};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn refusal<T>() -> Outcome<T> {
    Err(err!(Conflict, "no").into())
}

/// Every row of every table, and what is yet to be written to them.
fn everything(store: &mut Transaction) -> Outcome<String> {
    macro_rules! rows {
        ($($table:ident),+) => {[$(
            store.$table.iter()?.flatten().map(|(key, value)| format!("{:?}={:?}", key.value(), value.value())).collect::<String>()
        ),+]};
    }
    let rows = rows!(
        envelopes,
        records,
        peers,
        ledger,
        entries,
        alarms,
        ids,
        idempotency_keys,
        inbox,
        outbox,
        owed_notices,
        deadlines,
        changes
    );
    Ok(format!("{rows:?} {:?} {:?} {:?}", store.totals, store.changed_peers, store.task_chain))
}

#[test]
fn l3_a_refusal_or_a_panic_is_undone_and_the_rest_of_its_transaction_is_committed() {
    for ending in [refusal::<()>, || panic!("a bug")] {
        let (ann, bob) = pair();
        let (to, entry) = (&bob.identity.party, MessageId::random());
        let received = bob.send(&ann, "for ann", |_| {});
        bob.post(&ann);
        let draft = |body: &str| Draft {
            key: Some(body.into()),
            starts_chain: true,
            ..Draft::new(to.address.clone(), Content::text(body))
        };
        ann.run(|store| {
            let (first, _) = store.send(draft("before"), to, ROOMY)?;
            store.put_entry("book", entry, &1)?;
            let before = everything(store)?;
            let refused = store.atomically(|store| {
                store.atomically(|store| store.send(draft("undone"), to, ROOMY))?;
                store.put_entry("book", entry, &2)?;
                store.remove_entry("book", entry)?;
                store.set_alarm(NOW, entry)?;
                store.fetched(received)?;
                store.abandon(to)?;
                store.prune(NOW + HOUR, 0)?;
                assert!(!store.has(first)?);
                ending()
            });
            assert!(matches!(refused, Err(Fault::Refused(_))));
            assert_eq!(everything(store)?, before);
            store.send(draft("after"), to, ROOMY)
        });
        ann.post(&bob);
        assert_eq!(bob.waiting(), ["before", "after"]);
        assert_eq!(ann.waiting(), ["for ann"]);
    }
}

/// Writes an entry for each message that has its mark, and then refuses or panics if that says so.
struct Faulty;

impl Pattern for Faulty {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn on_event(&self, store: &mut Transaction, event: &Event) -> Outcome<()> {
        let Event::Sent(sent) = event else { return Ok(()) };
        store.put_entry("faulty", sent.id, &sent.content.body)?;
        match sent.content.body.as_str() {
            "refuse" => refusal(),
            "panic" => panic!("a bug"),
            _ => Ok(()),
        }
    }

    fn answer(
        &self,
        _: &mut Transaction,
        _: &serde_json::Value,
    ) -> Outcome<Option<serde_json::Value>> {
        panic!("a bug")
    }
}

fn open(home: &Home, name: &str) -> Mailbox {
    let name: Name = name.parse().unwrap();
    home.prepare().unwrap();
    Directory(home).create(NewMailbox::named(&name), None).unwrap();
    Mailbox::open(home, &name, &[&Faulty]).unwrap().unwrap()
}

#[tokio::test]
async fn l18_a_panic_in_a_pattern_is_called_a_bug_and_costs_no_other_work() {
    let temp = tempfile::tempdir().unwrap();
    let home = Home::at(temp.path());
    let (_me, ann) = (open(&home, "me"), open(&home, "ann"));
    let drafts = ["first", "refuse", "panic", "last"].map(|body| {
        let extensions = [("faulty".into(), Vec::new())].into();
        Draft { extensions, ..Draft::new(Name::me().into(), Content::text(body)) }
    });
    let (sent, asked) = tokio::join!(
        ann.send(drafts.into()),
        ann.transact(|store| store.ask_pattern("faulty", &serde_json::Value::Null))
    );
    assert!(sent.unwrap().iter().all(Result::is_ok));
    let error = asked.unwrap_err();
    assert!(error.code != ErrorCode::Damaged && error.message.contains("bug in amp"), "{error}");
    let read = |store: &mut Transaction| {
        Ok((store.entries::<String>("faulty", None, 9)?, store.counts().queued))
    };
    let (mut entries, queued) = ann.transact(read).await.unwrap();
    entries.sort();
    assert_eq!((entries, queued), (vec!["first".into(), "last".into()], 4));
}

/// Panics on its first post, and hands the others to a mailbox of another home.
struct Shaky(std::sync::Once, Mailbox);

impl Carrier for Shaky {
    fn carry<'a>(&'a self, _: PublicKey, frame: &'a Frame) -> Answer<'a> {
        let mut is_first = false;
        self.0.call_once(|| is_first = true);
        assert!(!is_first, "a bug");
        Box::pin(self.1.answer_host(PublicKey([1; 32]), frame.clone()))
    }
}

#[tokio::test]
async fn l18_mail_goes_on_after_its_posting_task_has_panicked_and_the_person_is_told() {
    let temp = tempfile::tempdir().unwrap();
    let [here, there] = ["here", "there"].map(|name| Home::at(&temp.path().join(name)));
    let (me, bob) = (open(&here, "me"), open(&there, "bob"));
    for (home, host, other) in [(&here, "there", &bob), (&there, "here", &me)] {
        let card = amp_mesh_host::Card { host: host.parse().ok(), ..(*other.card).clone() };
        let id = PublicKey([1; 32]);
        let hosts = [
            serde_json::json!({"id": id, "name": host, "addresses": [], "skew": 0, "agents": [card]}),
        ];
        let roster = serde_json::json!({"id": id, "name": "us", "hosts": hosts, "revoked": [], "former_names": {}});
        amp_mesh_host::files::write_json(&home.roster(), &roster).unwrap();
    }
    let carrier = std::sync::Arc::new(Shaky(std::sync::Once::new(), bob.clone()));
    tokio::spawn(me.serve(me.status_cell().clone(), carrier).unwrap());
    me.send(vec![Draft::new("bob@there".parse().unwrap(), Content::text("hello"))]).await.unwrap();
    for mailbox in [&bob, &me] {
        let mut pulse = mailbox.pulse();
        let has_mail = pulse.wait_for(|pulse| pulse.counts.pending == 1);
        tokio::time::timeout(Duration::from_secs(40), has_mail).await.unwrap().unwrap();
    }
    let alert = me.transact(|store| store.inbox(None, 1, true)).await.unwrap().items.remove(0);
    assert!(alert.kind == Kind::alert() && alert.preview.contains("bug in amp"), "{alert:?}");
}

#[test]
fn l6_mail_for_the_person_outlasts_expiry_and_history_unless_its_sender_says_otherwise() {
    let (mut ann, mut me) = (Side::new("ann"), Side::new("me"));
    let kept = ann.send(&me, "kept", |_| {});
    let brief = ann.send(&me, "brief", |draft| draft.ttl = Some(7 * DAY));
    ann.post(&me);
    for side in [&mut ann, &mut me] {
        side.now = NOW + 400 * DAY;
        side.run(|store| store.expire());
        side.run(|store| store.prune(NOW + 370 * DAY, 0));
    }
    assert_eq!(me.waiting(), ["kept"]);
    assert_eq!([kept, brief].map(|id| ann.status(id)), [Status::Stored, Status::Expired]);
    assert_eq!(ann.run(|store| store.last_deadline()), Some(ann.now + 7 * DAY), "only its notice");
}

#[test]
fn l7_mail_that_an_exported_agent_took_along_is_not_said_to_have_expired() {
    let (mut ann, bob) = pair();
    let stored = ann.send(&bob, "taken along", |_| {});
    ann.post(&bob);
    let queued = ann.send(&bob, "never arrived", |_| {});
    ann.now = NOW + 8 * DAY;
    ann.run(|store| {
        store.settle_exported(Some(&[bob.identity.party.key])).and_then(|()| store.expire())
    });
    assert_eq!([stored, queued].map(|id| ann.status(id)), [Status::Uncertain, Status::Expired]);
}

#[test]
fn l7_nor_is_any_while_the_list_of_exports_cannot_be_read() {
    let (mut ann, bob) = pair();
    let id = ann.send(&bob, "taken along", |draft| draft.ttl = Some(DAY));
    ann.post(&bob);
    ann.now = NOW + 2 * DAY;
    ann.waiting();
    ann.run(|store| store.settle_exported(None).and_then(|()| store.expire()));
    assert_eq!(ann.status(id), Status::Stored);
    ann.now = ann.now + 2 * HOUR;
    ann.run(|store| store.settle_exported(Some(&[])).and_then(|()| store.expire()));
    assert_eq!(ann.status(id), Status::Expired);
}

#[test]
fn l6_mail_for_the_person_that_the_first_release_gave_a_week_is_kept_too() {
    let (mut ann, mut me) = (Side::new("ann"), Side::new("me"));
    let id =
        ann.send(&me, "kept", |draft| (draft.ttl, draft.has_usual_ttl) = (Some(7 * DAY), true));
    ann.post(&me);
    let marks = me.run(|store| store.envelope(id)).extensions;
    assert!(!marks.contains_key(amp_mesh_protocol::marks::USUAL_TTL), "as that release sent it");
    for side in [&mut ann, &mut me] {
        side.now = NOW + 400 * DAY;
        side.run(|store| store.expire());
        let Summary { status, sent_at, .. } = side.run(|store| store.summary(id));
        assert_eq!((status, sent_at), (Status::Stored, NOW));
    }
    assert_eq!(me.waiting(), ["kept"]);
}

#[test]
fn l8_mail_that_a_brake_holds_expires_only_if_its_sender_chose_a_time() {
    let (mut ann, mut bob) = pair();
    let adjust = |side: &Side, adjustment| side.run(|store| store.adjust_brakes(adjustment));
    adjust(&bob, Adjustment::Pause(NOW));
    adjust(&ann, Adjustment::Rate("2/20d".parse().ok()));
    let held = ann.send(&bob, "held", |_| {});
    let brief = ann.send(&bob, "brief", |draft| draft.ttl = Some(7 * DAY));
    let throttled = ann.send(&bob, "throttled", |_| {});
    ann.post(&bob);
    let mut go_to = |days: u32| {
        for side in [&mut bob, &mut ann] {
            side.now = NOW + days * DAY;
            side.run(|store| store.expire());
        }
        ann.post(&bob);
        if days == 14 {
            adjust(&bob, Adjustment::Release);
        }
        ([held, brief, throttled].map(|id| ann.status(id)), bob.waiting())
    };
    assert_eq!(go_to(8).0, [Status::Stored, Status::Expired, Status::Queued]);
    go_to(14);
    assert_eq!(go_to(16).1, ["held", "throttled"]);
    assert_eq!(go_to(22).1, ["throttled"], "each has its whole time once the brake is off");
    assert_eq!(go_to(39).0[0], Status::Uncertain, "its sender has heard nothing");
}

#[test]
fn l8_brakes_and_delays_go_on_once_a_fast_clock_is_put_right() {
    let (mut ann, mut bob) = pair();
    let adjust = |side: &Side, adjustment| side.run(|store| store.adjust_brakes(adjustment));
    (ann.now, bob.now) = (NOW + 8 * DAY, NOW + 8 * DAY);
    adjust(&ann, Adjustment::Rate("1/1h".parse().ok()));
    adjust(&bob, Adjustment::Pause(bob.now));
    adjust(&bob, Adjustment::Release);
    adjust(&bob, Adjustment::Turns("1/1h".parse().ok()));
    ann.send(&bob, "delayed", |draft| draft.delay = Some(HOUR));
    for body in ["second", "third"] {
        ann.send(&bob, body, |_| {});
    }
    ann.post(&bob);
    bob.run(|store| {
        store.count_turn();
        Ok(())
    });

    for side in [&mut ann, &mut bob] {
        side.now = NOW;
        side.run(|store| store.follow_clock());
    }
    ann.post(&bob);
    assert_eq!(bob.waiting(), ["second"]);
    assert_eq!(bob.run(|store| Ok(store.standstill())), Some(Brake::Turns));
    for side in [&mut ann, &mut bob] {
        side.now = NOW + HOUR;
        side.run(|store| store.expire());
    }
    ann.post(&bob);
    assert_eq!(bob.waiting(), ["delayed", "second", "third"]);
    assert_eq!(bob.run(|store| Ok(store.standstill())), None);
    adjust(&bob, Adjustment::Pause(bob.now));
    assert_eq!(bob.run(|store| Ok(store.standstill())), Some(Brake::Paused));
}

#[test]
fn l19_a_snapshot_reads_a_store_that_was_never_closed_and_leaves_its_file_alone() {
    let (ann, bob) = pair();
    let body = "x".repeat(100_000);
    let id = ann.send(&bob, &body, |_| {});
    let path = ann.temp.path().join("mail.redb");
    let before = std::fs::read(&path).unwrap();
    let store = Store::with_backend(Snapshot::of(&path).unwrap(), ann.identity.clone()).unwrap();
    let snapshot = Side { store, ..Side::of(ann.identity.clone()) };
    snapshot.send(&bob, &body, |_| {});
    assert_eq!(snapshot.run(|store| store.read(id)).content.body, body);
    drop(snapshot);
    assert!(std::fs::read(&path).unwrap() == before);
}
