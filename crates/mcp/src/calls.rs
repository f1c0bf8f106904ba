//! Tracks cancelled calls. A client drops their answers, so the mail in them is not `delivered`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use amp_mesh_protocol::{MessageId, Name};
use rmcp::model::RequestId;
use tokio_util::sync::CancellationToken;

/// The most calls that are remembered. Past it, the oldest that is not running is forgotten.
const REMEMBERED: usize = 1024;

/// A cancellation that comes this soon after the answer may have crossed it. Clients also cancel
/// calls that they finished long ago.
const CROSSING: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CallId {
    caller: Option<Name>,
    /// Tells apart the HTTP clients that share a token, since each numbers its own requests.
    session: Option<MessageId>,
    /// A digest, because the client chooses the length of a request's id.
    request: MessageId,
}

impl CallId {
    pub(crate) fn new(
        caller: Option<Name>,
        session: Option<MessageId>,
        request: &RequestId,
    ) -> Self {
        Self { caller, session, request: MessageId::derived(&request.to_string()) }
    }
}

enum State {
    /// Over HTTP, a cancellation can overtake its call.
    CancelledEarly,
    /// The token cancels it.
    Running(CancellationToken),
    /// The answer holds this mail.
    Answered { at: Instant, mail: Vec<MessageId> },
}

#[derive(Default)]
pub(crate) struct Calls {
    calls: VecDeque<(CallId, State)>,
    hung_up: bool,
}

impl Calls {
    /// From here on, cancelling the call cancels `token`.
    pub(crate) fn begin(&mut self, id: CallId, token: CancellationToken) {
        for (_, state) in self.calls.iter().filter(|(other, _)| *other == id) {
            if matches!(state, State::CancelledEarly) {
                token.cancel();
            }
        }
        self.calls.retain(|(other, state)| *other != id || matches!(state, State::Running(_)));
        self.remember(id, State::Running(token));
    }

    /// Whether the client still listens for the answer to the call with this `token`.
    pub(crate) fn is_awaited(&self, token: &CancellationToken) -> bool {
        !self.hung_up && !token.is_cancelled()
    }

    /// Ends a call whose answer holds `mail`. Returns that mail if the client will not get it.
    pub(crate) fn finish(
        &mut self,
        id: CallId,
        token: &CancellationToken,
        mail: Vec<MessageId>,
        now: Instant,
    ) -> Vec<MessageId> {
        self.calls.retain(|(_, state)| !matches!(state, State::Running(it) if it == token));
        if !self.is_awaited(token) {
            return mail;
        }
        self.remember(id, State::Answered { at: now, mail });
        Vec::new()
    }

    /// Returns the mail in an answer that the client may have dropped.
    pub(crate) fn cancel(&mut self, id: CallId, now: Instant) -> Vec<MessageId> {
        let (mut dropped, mut is_known) = (Vec::new(), false);
        for (_, state) in self.calls.iter_mut().filter(|(other, _)| *other == id) {
            is_known = true;
            match state {
                State::Running(token) => token.cancel(),
                State::Answered { at, mail } if now < *at + CROSSING => dropped.append(mail),
                State::Answered { .. } | State::CancelledEarly => {}
            }
        }
        // Without a session, the next call with this number may be another client's.
        if !is_known && id.session.is_some() {
            self.remember(id, State::CancelledEarly);
        }
        dropped
    }

    /// The only client has closed its end.
    pub(crate) fn hang_up(&mut self) {
        self.hung_up = true;
    }

    fn remember(&mut self, id: CallId, state: State) {
        if self.calls.len() >= REMEMBERED
            && let Some(oldest) =
                self.calls.iter().position(|it| !matches!(it.1, State::Running(_)))
        {
            self.calls.remove(oldest);
        }
        self.calls.push_back((id, state));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(session: Option<&str>) -> CallId {
        CallId::new(None, session.map(|it| MessageId::derived(&it)), &RequestId::Number(1))
    }

    fn begin(calls: &mut Calls, session: Option<&str>) -> CancellationToken {
        let token = CancellationToken::new();
        calls.begin(id(session), token.clone());
        token
    }

    #[test]
    fn a_cancellation_reaches_only_its_own_session_even_ahead_of_the_call() {
        let (mut calls, now) = (Calls::default(), Instant::now());
        let (a, b) = (begin(&mut calls, Some("a")), begin(&mut calls, Some("b")));
        for session in [Some("a"), Some("c"), None] {
            calls.cancel(id(session), now);
        }
        let (c, unnamed) = (begin(&mut calls, Some("c")), begin(&mut calls, None));
        assert_eq!([a, b, c, unnamed].map(|it| calls.is_awaited(&it)), [false, true, false, true]);
    }

    #[test]
    fn mail_is_dropped_once_and_only_by_a_cancellation_that_crosses_its_answer() {
        let (mut calls, now, mail) = (Calls::default(), Instant::now(), vec![MessageId::random()]);
        let token = begin(&mut calls, None);
        assert_eq!(calls.finish(id(None), &token, mail.clone(), now), []);
        assert_eq!(calls.cancel(id(None), now + CROSSING), []);
        assert_eq!(calls.cancel(id(None), now + CROSSING / 2), mail);
        assert_eq!(calls.cancel(id(None), now + CROSSING / 2), []);

        let token = begin(&mut calls, None);
        calls.hang_up();
        assert_eq!(calls.finish(id(None), &token, mail.clone(), now), mail);
    }

    #[test]
    fn a_flood_of_cancellations_is_bounded_and_displaces_no_running_call() {
        let (mut calls, now) = (Calls::default(), Instant::now());
        let token = begin(&mut calls, None);
        for session in 0..2 * REMEMBERED {
            calls.cancel(id(Some(&session.to_string())), now);
        }
        calls.cancel(id(None), now);
        assert!(token.is_cancelled() && calls.calls.len() == REMEMBERED);
    }
}
