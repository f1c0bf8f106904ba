//! Parcels: sending one to any host, passing one on, and opening one that is for us.

use std::time::{Duration, Instant};

use amp_mesh_host::Roster;
use amp_mesh_link::{Frame, within};
use amp_mesh_mailbox::Forward;
use amp_mesh_protocol::{
    Error, FrameKind, HostId, MessageId, PublicKey, Receipt, Result, Signed, Timestamp, decode, err,
};
use serde::de::DeserializeOwned;

use crate::answers::HIRE_WITHIN;
use crate::api::{Call, Route};
use crate::node::Node;
use crate::parcel::{Freshness, Note, Parcel};
use crate::unreachable;

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// A smaller change of skew is ignored: network delay hides it, and expiry does not need it.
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
            // A direct link is authenticated and encrypted, so the frame needs no sealing.
            (Some(link), _) => link.ask(&forward).await,
            (_, Some(nats)) => nats.park(host, &self.seal(&self.note(host, &forward), host)?).await,
            _ => self.exchange(host, &forward).await,
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, host: HostId, call: &Call) -> Result<T> {
        let request = Frame::json(FrameKind::REQUEST, call);
        let asking = async {
            // A `HELLO` only tells us the host's current epoch, so we ask again with that.
            match self.exchange(host, &request).await? {
                answer if answer.kind == FrameKind::HELLO => self.exchange(host, &request).await,
                answer => Ok(answer),
            }
        };
        let is_slow = matches!(
            call,
            Call::Hire(_) | Call::Verb { .. } | Call::Code { .. } | Call::Decide { .. }
        );
        let patience = if is_slow { HIRE_WITHIN } else { ANSWER_WITHIN };
        within(patience, asking).await?.of_kind(FrameKind::RESPONSE)?.parse_json()
    }

    /// Fetches a host's record now.
    pub(crate) async fn refresh(&self, host: HostId) -> Result<()> {
        self.learn(&[self.call(host, &Call::Record).await?]).map(drop)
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
        note.seal(&members.key(), members.require(to)?)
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
            return Err(self.refuse(&err!(BadSignature, "the answer belongs to another call")));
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
            let may_relay = neighbour.is_some() && parcel.hops_left > 1;
            let link = self.state().link_towards(parcel.to).filter(|_| may_relay);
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
            // Mail needs no replay check, because a mailbox stores each message only once.
            None => self.deliver(note.from, &request).await.inspect_err(|it| self.note_drop(it)),
            Some(Freshness::Fresh) => {
                async { self.answer_call(note.from, request.parse_json()?).await }.await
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

    /// Delivers a parcel that was left with NATS, and returns its receipt by any route.
    pub(crate) async fn on_parked(&self, frame: &Frame) -> Result<()> {
        let mut note = self.open_request(&Parcel::of(frame)?, None, frame.payload.len())?;
        let answer = self.deliver(note.from, &note.take_frame()).await?;
        if answer.kind == FrameKind::RECEIPT {
            let receipt: Signed<Receipt> = decode(&answer.payload)?;
            // If the receipt is lost, the sender posts again.
            let _ = within(ANSWER_WITHIN, self.carry(receipt.unverified()?.sender, &answer)).await;
        }
        Ok(())
    }

    fn open_request(&self, parcel: &Parcel, charged: Option<HostId>, bytes: usize) -> Result<Note> {
        let note = parcel.open(&self.membership().members, Timestamp::now())?;
        if note.is_answer {
            return Err(err!(BadSignature, "an answer was played as a request"));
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
        let listing = listing.ok_or_else(|| err!(UnknownAddress, "no such mailbox is here"))?;
        let inward = Forward::wrap(forward.to, Some(host), forward.into_frame());
        let socket = self.home.mailbox(&listing.name).socket();
        amp_mesh_link::connect(&socket).await?.exchange(&inward).await
    }
}
