//! Stops work from going to an agent or a provider that keeps failing or is limited.

use std::time::Duration;

use amp_mesh_mailbox::{Outcome, Transaction};
use amp_mesh_protocol::{Backoff, MessageId, Party, Timestamp, err};
use amp_mesh_tasks::book::Book;
use serde::{Deserialize, Serialize};

use crate::Context;

const BREAKERS: Book<Breaker> = Book::named("team/breaker");

/// Caps the cool-off, so that an agent or provider that has recovered soon gets work again.
const LONGEST_COOL_OFF: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breaker {
    /// Such as `agent:coder` or `provider:NAME/MODEL`.
    pub circuit: String,
    /// How many tasks have failed in a row.
    pub failures: u32,
    /// How often it has opened since it was last closed.
    openings: u32,
    pub open_until: Option<Timestamp>,
    /// When it last opened. If a corrected clock puts that in the future, a trial is due.
    #[serde(default)]
    opened_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Closed,
    Open,
    /// One task goes through, as a trial.
    HalfOpen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Success,
    Failure,
    Limit,
}

impl Position {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        }
    }
}

impl Breaker {
    pub fn position(&self, now: Timestamp) -> Position {
        match self.open_until {
            None => Position::Closed,
            Some(until) if (self.opened_at..until).contains(&now) => Position::Open,
            Some(_) => Position::HalfOpen,
        }
    }

    fn on(&mut self, news: News, policy: &amp_mesh_host::Team, now: Timestamp) {
        match (news, self.position(now)) {
            (News::Success, _) => *self = Self { circuit: self.circuit.clone(), ..Self::default() },
            // Work that was given out before the breaker opened says nothing new.
            (_, Position::Open) => {}
            (_, position) => {
                self.failures = self.failures.saturating_add((news == News::Failure).into());
                let is_enough = news == News::Limit || self.failures >= policy.failures.get();
                if is_enough || position == Position::HalfOpen {
                    let backoff =
                        Backoff::new(policy.cool_off, LONGEST_COOL_OFF.max(policy.cool_off));
                    self.open_until = Some(now + backoff.pause(self.openings));
                    (self.openings, self.opened_at) = (self.openings.saturating_add(1), now);
                }
            }
        }
    }
}

pub(super) fn circuit_of(agent: &Party) -> String {
    format!("agent:{}", agent.address)
}

fn id(circuit: &str) -> MessageId {
    MessageId::derived(&circuit)
}

pub(super) fn of(store: &Transaction, circuit: &str) -> Outcome<Breaker> {
    let sound = || Breaker { circuit: circuit.into(), ..Breaker::default() };
    Ok(BREAKERS.get(store, id(circuit))?.unwrap_or_else(sound))
}

/// The breakers of the circuits that have failed since their last success.
pub(super) fn list(store: &Transaction) -> Outcome<Vec<Breaker>> {
    BREAKERS.all(store)
}

/// Updates the breaker of `circuit`, and alerts the person when it first opens.
pub(super) fn tell(cx: &mut Context, circuit: &str, news: News) -> Outcome<()> {
    let before = of(cx.store, circuit)?;
    let mut breaker = before.clone();
    breaker.on(news, &cx.world.policy, cx.store.now());
    if before.open_until.is_none() && breaker.open_until.is_some() {
        let cause = match news {
            News::Limit => "is at its usage limit".into(),
            _ => format!("has failed {} tasks in a row", breaker.failures),
        };
        let text = format!(
            "{circuit} {cause}, and gets no more of the team's work until a trial succeeds. \
             `amp breaker ls` shows when that is."
        );
        cx.raise_alert(circuit, text)?;
    }
    match news {
        News::Success => close(cx.store, circuit),
        _ if breaker == before => Ok(()),
        _ => BREAKERS.put(cx.store, id(circuit), &breaker),
    }
}

/// Closes a breaker. `name` may leave out a prefix such as `agent:`.
pub(super) fn reset(store: &mut Transaction, name: &str) -> Outcome<()> {
    let mut circuits = Vec::from_iter(list(store)?.into_iter().map(|breaker| breaker.circuit));
    circuits.retain(|it| it == name || it.split_once(':').is_some_and(|(_, rest)| rest == name));
    if circuits.is_empty() {
        let error = err!(UnknownAddress, "no breaker is named {name:?}");
        return Err(error.hint("`amp breaker ls` lists them").into());
    }
    circuits.iter().try_for_each(|circuit| close(store, circuit))
}

fn close(store: &mut Transaction, circuit: &str) -> Outcome<()> {
    store.clear_alert(circuit)?;
    BREAKERS.remove(store, id(circuit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_after_three_failures_waits_longer_after_each_trial_and_closes_on_success() {
        let (policy, mut breaker) = (amp_mesh_host::Team::default(), Breaker::default());
        let minute = |count: u64| Timestamp(count * 60_000);
        for news in [News::Failure, News::Failure, News::Success, News::Failure, News::Failure] {
            breaker.on(news, &policy, minute(0));
            assert_eq!(breaker.position(minute(0)), Position::Closed);
        }
        let mut now = minute(0);
        for pause in [1, 2, 4, 8, 16, 30, 30] {
            breaker.on(News::Failure, &policy, now);
            // A straggler from before.
            breaker.on(News::Failure, &policy, now);
            now = now + Duration::from_secs(pause * 60);
            assert_eq!(breaker.position(now.shifted(-1)), Position::Open);
            assert_eq!(breaker.position(now), Position::HalfOpen);
        }
        breaker.on(News::Success, &policy, now);
        assert_eq!(breaker, Breaker::default());

        breaker.on(News::Limit, &policy, minute(0));
        assert_eq!(breaker.open_until, Some(minute(1)));
    }
}
