//! Parcels: sending one to any host, passing one on, and answering what is in it.

use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, response};
use amp_mesh_mailbox::brakes::Adjustment;
use amp_mesh_mailbox::census::Census;
use amp_mesh_mailbox::host::{Consent, Directory, Roster, daemon};
use amp_mesh_mailbox::{Client, Forward, Info};
use amp_mesh_protocol::frame::{FrameKind, decode};
use amp_mesh_protocol::{
    AgentState, Error, ErrorCode, HostId, MessageId, Name, PublicKey, Receipt, Result, Signed,
    Timestamp,
};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::SemaphorePermit;

use crate::api::{AgentStatus, Call, Errand, Route};
use crate::node::Node;
use crate::parcel::{Freshness, Note, Parcel};
use crate::{unreachable, within};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// A launch waits for a checkout and for the program.
const HIRE_WITHIN: Duration = Duration::from_secs(120);

/// How long a wait for a state lasts before it is answered anyway.
const LONG_POLL: Duration = Duration::from_secs(8);

const MAILBOX_ANSWERS_WITHIN: Duration = Duration::from_millis(1500);

/// A clock is read no better than this over a network, and expiry needs no more.
const SKEW_STEP: Duration = Duration::from_secs(2);

impl Node {
    /// Takes a frame to a mailbox on another host, or leaves it with NATS.
    pub(crate) async fn carry(&self, to: PublicKey, frame: &Frame) -> Result<Frame> {
        let host = Roster::load(&self.home)?.and_then(|it| Some(it.holder_of(to)?.0.id));
        let host = host.ok_or_else(|| unreachable("no host lists that mailbox"))?;
        let forward = Forward::wrap(to, None, frame.clone());
        let (neighbour, nats) = {
            let state = self.state();
            let neighbour = state.neighbour(host).map(|it| it.channel.clone());
            (neighbour, state.nats_for(host).filter(|_| !state.table.contains_key(&host)))
        };
        match (neighbour, nats) {
            // The link itself proves and hides it.
            (Some(link), _) => link.ask(&forward).await,
            (_, Some(nats)) => nats.park(host, &self.seal(&self.note(host, &forward), host)?).await,
            _ => self.exchange(host, &forward).await,
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, host: HostId, call: &Call) -> Result<T> {
        let request = Frame::json(FrameKind::REQUEST, call);
        let asking = async {
            // The first answer may only tell us its epoch.
            match self.exchange(host, &request).await? {
                answer if answer.kind == FrameKind::HELLO => self.exchange(host, &request).await,
                answer => Ok(answer),
            }
        };
        let patience = if matches!(call, Call::Hire(_)) { HIRE_WITHIN } else { ANSWER_WITHIN };
        within(patience, asking).await?.of_kind(FrameKind::RESPONSE)?.parse_json()
    }

    /// The route that a parcel would take now, with the hosts that would relay it.
    pub(crate) fn route_to(&self, host: HostId) -> (Route, Vec<HostId>) {
        let state = self.state();
        match (state.table.get(&host).map(|path| &path[..]), state.neighbour(host)) {
            (_, Some(neighbour)) => (neighbour.route, Vec::new()),
            (Some([via @ .., _]), _) => (Route::Relay, via.into()),
            _ => (state.nats_for(host).map_or(Route::None, |_| Route::Nats), Vec::new()),
        }
    }

    fn note(&self, host: HostId, frame: &Frame) -> Note {
        let epoch = self.state().their_epochs.get(&host).copied().unwrap_or(MessageId([0; 16]));
        Note::request(self.id, host, epoch, frame)
    }

    fn seal(&self, note: &Note, to: HostId) -> Result<Frame> {
        let members = &self.membership().members;
        note.seal(&members.key(), members.get(to).ok_or_else(|| unreachable("it is no member"))?)
    }

    async fn exchange(&self, host: HostId, frame: &Frame) -> Result<Frame> {
        let (note, began) = (self.note(host, frame), Instant::now());
        let parcel = self.seal(&note, host)?;
        let link = self.state().link_towards(host);
        let nats = self.state().nats_for(host);
        let answer = match (link, nats) {
            (Some(link), _) => link.ask(&parcel).await,
            (_, Some(nats)) => nats.ask(host, &parcel).await,
            _ => Err(unreachable("no route leads there")),
        };
        // Anybody on the way could have written an error that is not sealed.
        let answer = answer.map_err(|error| unreachable(error.message))?;
        let opened = Parcel::of(&answer)
            .and_then(|it| it.open(&self.membership().members, Timestamp::now()));
        let mut answer = opened.map_err(|error| self.refuse(&error))?;
        if (answer.from, answer.call, answer.is_answer) != (host, note.call, true) {
            return Err(
                self.refuse(&Error::new(ErrorCode::BadSignature, "an answer is to another call"))
            );
        }
        self.state().their_epochs.insert(host, answer.epoch);
        self.compare_clocks(host, answer.at, began.elapsed());
        answer.take_frame().or_error()
    }

    fn refuse(&self, error: &Error) -> Error {
        self.note_drop(error);
        unreachable(&error.message)
    }

    fn compare_clocks(&self, host: HostId, theirs: Timestamp, round_trip: Duration) {
        let skew = theirs.lead_over(Timestamp::now() - round_trip / 2);
        let known = self.membership().skews.get(&host).copied().unwrap_or_default();
        if round_trip < SKEW_STEP && Duration::from_millis(skew.abs_diff(known)) > SKEW_STEP {
            let _ = self.update(|membership, _| Ok(membership.skews.insert(host, skew)));
        }
    }

    /// Answers a parcel, or passes it on. `neighbour` has already been charged for it.
    pub(crate) async fn on_parcel(
        &self,
        neighbour: Option<HostId>,
        frame: &Frame,
    ) -> Result<Frame> {
        let mut parcel = Parcel::of(frame)?;
        if parcel.to != self.id {
            let link = self
                .state()
                .link_towards(parcel.to)
                .filter(|_| neighbour.is_some() && parcel.hops_left > 1);
            let link = link.ok_or_else(|| unreachable("the relay has no route there"))?;
            parcel.hops_left -= 1;
            let passed =
                within(HIRE_WITHIN, link.ask(&Frame::postcard(FrameKind::PARCEL, &parcel))).await;
            return passed.map_err(|error| unreachable(error.message));
        }
        let mut note = self.open_request(&parcel, neighbour, frame.payload.len())?;
        let request = note.take_frame();
        let freshness =
            (request.kind == FrameKind::REQUEST).then(|| self.state().epoch.judge(&note));
        let answer = match freshness {
            // A mailbox takes mail only once, however often it comes.
            None => self.deliver(note.from, &request).await.inspect_err(|it| self.note_drop(it)),
            Some(Freshness::Fresh) => {
                async { self.serve(note.from, request.parse_json()?).await }.await
            }
            Some(Freshness::Outdated) => Ok(Frame { kind: FrameKind::HELLO, payload: Vec::new() }),
            Some(Freshness::Replayed) => {
                self.state().gate.count("replayed");
                return Err(unreachable("that request has been answered"));
            }
        };
        let epoch = self.state().epoch.id;
        self.seal(&note.answer(epoch, &Frame::answering(answer)), note.from)
    }

    /// For a parcel that was left with NATS. Its receipt goes back by whatever route there is.
    pub(crate) async fn on_parked(&self, frame: &Frame) -> Result<()> {
        let mut note = self.open_request(&Parcel::of(frame)?, None, frame.payload.len())?;
        let answer = self.deliver(note.from, &note.take_frame()).await?;
        if answer.kind == FrameKind::RECEIPT {
            let receipt: Signed<Receipt> = decode(&answer.payload)?;
            // If it is lost, the sender posts again.
            let _ = within(ANSWER_WITHIN, self.carry(receipt.unverified()?.sender, &answer)).await;
        }
        Ok(())
    }

    fn open_request(&self, parcel: &Parcel, charged: Option<HostId>, bytes: usize) -> Result<Note> {
        let note = parcel.open(&self.membership().members, Timestamp::now())?;
        if note.is_answer {
            return Err(Error::new(ErrorCode::BadSignature, "an answer was played as a request"));
        }
        if charged != Some(note.from) {
            self.meter(note.from, bytes)?;
        }
        Ok(note)
    }

    pub(crate) async fn deliver(&self, host: HostId, frame: &Frame) -> Result<Frame> {
        if frame.kind != FrameKind::FORWARD {
            return Err(frame.unexpected());
        }
        let (forward, membership) = (Forward::of(frame)?, self.membership());
        let mut listings = membership.members.own().agents.iter().flat_map(Signed::unverified);
        let listing = listings.find(|listing| listing.key == forward.to);
        let listing = listing
            .ok_or_else(|| Error::new(ErrorCode::UnknownAddress, "no such mailbox is here"))?;
        let inward = Forward::wrap(forward.to, Some(host), forward.into_frame());
        amp_mesh_link::connect(&self.home.mailbox(&listing.name).socket())
            .await?
            .exchange(&inward)
            .await
    }

    async fn serve(&self, host: HostId, call: Call) -> Result<Frame> {
        let membership = self.membership();
        let (members, rights) =
            (&membership.members, membership.rights.get(&host).cloned().unwrap_or_default());
        let asker =
            members.name_of(members.get(host).ok_or_else(|| unreachable("it is no member"))?);
        let denied = |what: &str, flags: &str| {
            let here = &members.own().name;
            Err(Error::new(ErrorCode::NotAllowed, format!("{here} does not let {asker} {what}"))
                .hint(format!("on {here}, the person can run `amp mesh rights {asker} {flags}`")))
        };
        match call {
            Call::Ping => response(Info::of_this_process().version),
            Call::Record => {
                self.describe().and_then(|()| response(self.membership().members.signed()))
            }
            Call::Agents => response(self.own_agents().await),
            Call::Presence { with_screen: true, .. } | Call::Screen { .. } if !rights.peek => {
                denied("peek at its panes", "--peek yes")
            }
            Call::Presence { name, until, with_screen } => {
                Directory(&self.home).card(&name)?;
                let mut mailbox = Client::impatient(&self.home, &name);
                if !until.is_empty()
                    && let Ok(_turn) = self.long_polls.try_acquire()
                    && let Ok(presence) = within(LONG_POLL, mailbox.await_presence(&until)).await
                {
                    return response((presence, true));
                }
                let presence = Client::impatient(&self.home, &name).presence(with_screen).await?;
                response((&presence, until.contains(&presence.state)))
            }
            Call::Census { after } => {
                let (_turn, patience) = self.dashboards_turn();
                let mut roll = self.census.roll(after, patience).await;
                roll.entries.retain(|entry| entry.is_agent);
                for entry in roll.entries.iter_mut().filter(|_| !rights.tasks) {
                    entry.standing.task = None;
                }
                response(roll)
            }
            Call::Screen { name, known } => {
                let (_turn, patience) = self.dashboards_turn();
                Directory(&self.home).card(&name)?;
                let mut mailbox = Client::impatient(&self.home, &name);
                response(within(patience, mailbox.screen(known)).await.ok())
            }
            Call::Brakes { name, adjustments } => {
                name.require_agent()?;
                let parent = Directory(&self.home).card(&name)?.lineage.and_then(|it| it.parent);
                let is_theirs = parent.is_some_and(|it| {
                    Directory(&self.home)
                        .recognise(&it)
                        .is_ok_and(|card| card.host.as_ref() == Some(&asker))
                });
                if !(is_theirs || rights.team) {
                    return denied("brake agents that it has not spawned", "--team yes");
                }
                // Its clock is not ours.
                let localise = |it| {
                    if let Adjustment::Pause(_) = it {
                        Adjustment::Pause(Timestamp::now())
                    } else {
                        it
                    }
                };
                let adjustments = Vec::from_iter(adjustments.into_iter().map(localise));
                response(Client::impatient(&self.home, &name).brakes(&adjustments).await?)
            }
            Call::Tasks { .. } if !rights.tasks => denied("see its tasks", "--tasks yes"),
            Call::Hire(_) if rights.spawn == Consent::Deny => denied("spawn agents", "--spawn ask"),
            Call::Hire(hire)
                if !(rights.profiles.is_empty()
                    || rights.profiles.contains(&hire.profile.to_lowercase())) =>
            {
                denied(&format!("spawn the profile {:?}", hire.profile), "--profiles NAME,...")
            }
            call => {
                let (needs_approval, sees_others) =
                    (rights.spawn != Consent::Allow, rights.tasks || rights.team);
                let errand = Errand { host: asker, needs_approval, sees_others, call };
                response(self.run_errand(&errand).await?)
            }
        }
    }

    /// How long a dashboard's call may wait for news. Past their number, they only look in.
    fn dashboards_turn(&self) -> (Option<SemaphorePermit<'_>>, Duration) {
        let turn = self.dashboards.try_acquire().ok();
        let patience = if turn.is_some() { Census::HEARTBEAT } else { Duration::from_millis(250) };
        (turn, patience)
    }

    async fn own_agents(&self) -> Vec<AgentStatus> {
        let describe = async |name: Name| {
            let mut mailbox = Client::impatient(&self.home, &name);
            let asking = async {
                Ok((mailbox.presence(false).await?.state, mailbox.counts().await?.pending))
            };
            let (state, pending) =
                within(MAILBOX_ANSWERS_WITHIN, asking).await.unwrap_or((AgentState::Unknown, 0));
            AgentStatus { address: name.into(), state, pending, stale: false, seen_at: None }
        };
        join_all(Directory(&self.home).agents().into_iter().map(describe)).await
    }

    /// Profiles, panes and tasks are the command line's business.
    async fn run_errand(&self, errand: &Errand) -> Result<Value> {
        let _turn = self.errands.acquire().await;
        within(HIRE_WITHIN, daemon::consult(daemon::command(&self.home, &["errand"]), errand)).await
    }
}
