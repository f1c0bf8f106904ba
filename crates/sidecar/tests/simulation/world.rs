//! Two senders and an agent. Faults are injected, then stop, and then the promises are checked.

use std::time::Duration;

use amp_mesh_mailbox::Draft;
use amp_mesh_mailbox::retry_schedule::{Return, Trip};
use amp_mesh_mailbox::store::Quota;
use amp_mesh_protocol::{Content, MessageId, Post, Priority, Receipt, Status, Verifier};
use amp_mesh_providers::{Patterns, Provider};

use crate::node::{Died, Fate, Node};
use crate::pane::Pane;
use crate::sidecar::Sidecar;

const TICK: Duration = Duration::from_millis(5);
const AGENT: usize = 0;

/// Small, so that back-pressure is part of most runs.
const INBOX: Quota = Quota { messages: 5, bytes: u64::MAX };
const OUTBOX: Quota = Quota { messages: u64::MAX, bytes: u64::MAX };

#[derive(Clone, Copy, Debug)]
pub(crate) enum Crashes {
    Never,
    AtStep(usize),
    OneStepIn(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub seed: u64,
    pub messages: usize,
    pub hooks: bool,
    /// Adds lost and replayed posts, failing tmux commands, a person, withdrawal and expiry.
    pub hostile: bool,
    pub crashes: Crashes,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub steps: usize,
    pub crashes: usize,
    pub accepted: usize,
    pub delivered: usize,
    pub uncertain: usize,
    pub person_typed_into_ours: usize,
}

struct Sent {
    sender: usize,
    id: MessageId,
    priority: Priority,
    token: String,
    /// It was withdrawn or given a short life, so it need not arrive.
    optional: bool,
}

pub(crate) struct World {
    scenario: Scenario,
    hostile: bool,
    fate: Fate,
    nodes: Vec<Node>,
    pane: Pane,
    provider: Provider,
    sidecar: Sidecar,
    sent: Vec<Sent>,
    /// Every post that was ever made, with its recipient, to be replayed at any later time.
    overheard: Vec<(usize, Post)>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed after {:?} of {:?}", self.fate.elapsed, self.scenario);
        }
    }
}

impl World {
    pub(crate) fn run(scenario: Scenario) -> Tally {
        let fate = Fate::new(scenario.seed, scenario.crashes);
        let mut nodes = vec![Node::new("agent", 1), Node::new("ann", 2), Node::new("bob", 3)];
        let pane = Pane::new(scenario.hooks);
        let mut world = Self {
            sidecar: Sidecar::start(&mut nodes[AGENT], &pane, &fate),
            provider: Provider::plain(&Patterns { idle: ">".into(), ..Patterns::default() })
                .unwrap(),
            hostile: scenario.hostile,
            sent: Vec::new(),
            overheard: Vec::new(),
            scenario,
            fate,
            nodes,
            pane,
        };
        while world.sent.len() < scenario.messages {
            if world.fate.one_in(100) {
                world.send();
            }
            world.tick();
        }
        world.hostile = false;
        if let Crashes::OneStepIn(_) = scenario.crashes {
            world.fate.plan = Crashes::Never;
        }
        let deadline = world.fate.elapsed + Duration::from_secs(120);
        while !world.is_at_rest() {
            assert!(world.fate.elapsed < deadline, "mail is stranded after the faults have ended");
            world.tick();
        }
        world.check()
    }

    fn send(&mut self) {
        let random = &mut self.fate.random;
        let sender = random.usize(1..self.nodes.len());
        let to = self.nodes[AGENT].party();
        let token = format!("<{}>", self.sent.len());
        let draft = Draft {
            id: MessageId(random.u128(..).to_be_bytes()),
            priority: if random.u8(..4) == 0 { Priority::High } else { Priority::Normal },
            ttl: (self.hostile && random.u8(..12) == 0).then(|| TICK * random.u32(..400)),
            ..Draft::new(to.address.clone(), Content::text(&token))
        };
        let (id, priority, optional) = (draft.id, draft.priority, draft.ttl.is_some());
        // As the client does when its answer is lost.
        let node = &mut self.nodes[sender];
        while node.transact(&mut self.fate, |it| it.send(draft.clone(), &to, OUTBOX)).is_err() {}
        self.sent.push(Sent { sender, id, priority, token, optional });
    }

    fn tick(&mut self) {
        self.fate.elapsed += TICK;
        self.pane.tick(self.fate.now());
        if self.hostile {
            self.make_trouble();
        }
        if self.fate.one_in(100) {
            self.pane.tidy(&mut self.fate);
        }
        for from in 0..self.nodes.len() {
            let node = &mut self.nodes[from];
            if node.next_deadline.is_some_and(|at| at <= self.fate.clock()) {
                let _ = node.transact(&mut self.fate, |store| store.expire());
            }
            if let Some(trip) = node.schedule.poll(self.fate.now())
                && let Ok(outcome) = self.travel(from, &trip)
            {
                self.nodes[from].schedule.on_return(&trip.to, outcome, self.fate.now());
            }
        }
        let node = &mut self.nodes[AGENT];
        if self.sidecar.life != node.life {
            self.sidecar = Sidecar::start(node, &self.pane, &self.fate);
        }
        let _ =
            self.sidecar.act(node, &mut self.pane, &self.provider, self.hostile, &mut self.fate);
    }

    fn make_trouble(&mut self) {
        // The moments while a claim is open are few, and the ones that matter.
        if self.fate.one_in(if self.sidecar.machine.is_delivering() { 150 } else { 600 }) {
            self.pane.disturb(&mut self.fate);
        }
        if !self.overheard.is_empty() && self.fate.one_in(100) {
            let (to, post) = self.overheard[self.fate.random.usize(..self.overheard.len())].clone();
            let _ = self.hand_over(to, post);
        }
        if self.fate.one_in(1000)
            && let Some(sent) = self.sent.last_mut()
        {
            sent.optional = true;
            let _ = self.nodes[sent.sender].transact(&mut self.fate, |it| it.withdraw(sent.id));
        }
    }

    fn travel(&mut self, from: usize, trip: &Trip) -> Result<Return, Died> {
        let to = self.nodes.iter().position(|node| node.party() == trip.to).unwrap();
        let dispatch = self.nodes[from]
            .transact(&mut self.fate, |it| it.dispatch(&trip.to, trip.limit, &trip.parked))?;
        if dispatch.is_empty() && !trip.greet {
            return Ok(Return::NothingLeft);
        }
        self.overheard.push((to, dispatch.post.clone()));
        let mut lost = || self.hostile && self.fate.one_in(8);
        let (post_lost, answer_lost) = (lost(), lost());
        let answer = (!post_lost).then(|| self.hand_over(to, dispatch.post.clone()).ok());
        let Some(receipt) = answer.flatten().filter(|_| !answer_lost) else {
            return Ok(Return::Failed);
        };
        self.nodes[from].transact(&mut self.fate, |store| store.answered(&dispatch, &receipt))?;
        Ok(Return::of(&dispatch.post, &receipt))
    }

    fn hand_over(&mut self, to: usize, post: Post) -> Result<Receipt, Died> {
        let node = &mut self.nodes[to];
        let post = post.verify(node.party().key, |from| Verifier::new(from.key)).unwrap();
        node.schedule.on_heard_from(&post.manifest.from);
        let receipt = node.transact(&mut self.fate, |store| store.receive(&post, INBOX))?;
        Ok(receipt.verify(&Verifier::new(node.party().key).unwrap()).unwrap())
    }

    fn is_at_rest(&self) -> bool {
        self.nodes.iter().all(|node| node.schedule.is_idle())
            && self.nodes[AGENT].pending == 0
            && self.sidecar.life == self.nodes[AGENT].life
            && !self.sidecar.machine.is_delivering()
    }

    fn check(&mut self) -> Tally {
        let mut tally = Tally {
            steps: self.fate.steps,
            crashes: self.fate.crashes,
            accepted: self.sent.len(),
            person_typed_into_ours: self.pane.person_typed_into_ours,
            ..Tally::default()
        };
        let heard = self.pane.prompts.concat();
        let mut latest = std::collections::HashMap::new();
        for Sent { sender, id, priority, token, optional } in &self.sent {
            let status = self.nodes[*sender].undisturbed(&self.fate, |it| it.summary(*id)).status;
            let kept = self.nodes[AGENT].undisturbed(&self.fate, |store| Ok(store.read(*id).ok()));
            let times = heard.matches(token.as_str()).count();
            match status {
                Status::Delivered(_) => assert_eq!(times, 1, "{token} is {status}"),
                Status::Uncertain => assert!(times <= 1, "{token} was heard {times} times"),
                Status::Expired | Status::Withdrawn if *optional => assert_eq!(times, 0, "{token}"),
                _ => panic!("{token} ended as {status}"),
            }
            tally.delivered += usize::from(matches!(status, Status::Delivered(_)));
            tally.uncertain += usize::from(status == Status::Uncertain);
            match kept {
                Some(kept) => {
                    assert_eq!((kept.summary.status, &kept.content.body), (status, token))
                }
                None => assert_eq!(status, Status::Expired, "{token} never reached the inbox"),
            }
            if let Some(position) = heard.find(token.as_str()) {
                let earlier = latest.insert((sender, priority), position);
                assert!(earlier < Some(position), "{token} overtook an earlier message");
            }
        }
        tally
    }
}
