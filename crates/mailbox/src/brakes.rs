//! What keeps an agent from running away. Each brake holds mail and loses none.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Name, Result, Timestamp, limits};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::host::written::{parse_duration, text_or_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Brake {
    /// Holds all mail for the agent.
    Paused,
    /// The same, once it has been given as many turns as it may.
    Turns,
    /// Holds the mail that is too far down a chain.
    Chain,
    /// Spaces out what the agent sends.
    Rate,
}

impl Brake {
    pub const ALL: [Self; 4] = [Self::Paused, Self::Turns, Self::Chain, Self::Rate];

    pub fn as_str(self) -> &'static str {
        ["paused", "turns", "chain", "rate"][self as usize]
    }

    /// Completes a sentence about the agent.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Paused => "is paused, so its mail is held",
            Self::Turns => "has used up its budget of turns, so its mail is held",
            Self::Chain => "has mail held, since agents keep answering each other in a long chain",
            Self::Rate => "sends faster than its rate allows, so its mail is held and spaced out",
        }
    }

    pub fn remedy(self, name: &Name) -> String {
        match self {
            Self::Rate => format!("`amp brakes {name} --rate off` lets it through"),
            _ => format!("`amp unpause {name}` lets it through"),
        }
    }
}

/// So many in each period, or in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub count: u32,
    pub period: Option<Duration>,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { count: u32::MAX, period: None };

    /// For a rate, which makes no sense without a period.
    pub fn periodic(self) -> Result<Self> {
        if self.period.is_some() || self == Self::UNLIMITED {
            return Ok(self);
        }
        let message = format!("a rate needs a period, such as {self}/1m");
        Err(Error::new(ErrorCode::InvalidInput, message))
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.trim().to_lowercase();
        let parse = || {
            let (count, period) = match plain.split_once('/') {
                None => (&*plain, None),
                Some((_, "")) => return None,
                Some((count, period)) => {
                    let period = parse_duration(period)
                        .or_else(|_| parse_duration(&format!("1{}", period.trim())));
                    (count, Some(period.ok().filter(|it| !it.is_zero())?))
                }
            };
            Some(Self { count: count.trim().parse().ok().filter(|count| *count > 0)?, period })
        };
        (plain == "off").then_some(Self::UNLIMITED).or_else(parse).ok_or_else(|| {
            let message = format!("{text:?} is not an allowance such as 30/1m, 200/1d, 200 or off");
            Error::new(ErrorCode::InvalidInput, message)
        })
    }
}

/// People write a bare number without quotes.
impl<'de> Deserialize<'de> for Allowance {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match from.is_human_readable() {
            true => text_or_number(from)?,
            false => String::deserialize(from)?,
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Allowance {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.period {
            Some(period) => write!(f, "{}/{}", self.count, humantime::format_duration(period)),
            None if *self == Self::UNLIMITED => f.pad("off"),
            None => self.count.fmt(f),
        }
    }
}

/// What holds for an agent that has no allowances of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub chain: u32,
    #[serde(deserialize_with = "rate")]
    pub rate: Allowance,
    pub turns: Allowance,
}

fn rate<'de, D: Deserializer<'de>>(from: D) -> Result<Allowance, D::Error> {
    Allowance::deserialize(from)?.periodic().map_err(serde::de::Error::custom)
}

impl Default for Limits {
    fn default() -> Self {
        let off = Allowance::UNLIMITED;
        Self { chain: limits::CHAIN_MESSAGES, rate: off, turns: off }
    }
}

/// Each is safe to repeat.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adjustment {
    /// A pause that was lifted after this time stays lifted.
    Pause(Timestamp),
    /// Lifts the pause, refills the turns and the rate, and lets a chain go on from zero.
    Release,
    /// `None` goes back to the host's.
    Rate(Option<Allowance>),
    Turns(Option<Allowance>),
}

/// How the brakes of one mailbox stand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Braking {
    pub engaged: Vec<Brake>,
    pub limits: Limits,
    pub turns_used: u32,
    /// How far down a chain its latest mail was.
    pub depth: u32,
    /// How much mail they hold, for it or from it.
    pub held: u64,
}

/// The mark of an alert that the person needs once, however many agents raise it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Occasion {
    pub key: String,
    /// For how long a second alert with that key is the same news.
    pub seconds: u64,
}

impl Occasion {
    pub const MARK: &str = "occasion";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_reads_as_people_write_it_and_reads_back() {
        for (text, normal) in
            [("30/1m", "30/1m"), (" 30 / Min", "30/1m"), ("2/90", "2/1m 30s"), ("OFF", "off")]
        {
            let allowance: Allowance = text.parse().unwrap();
            assert_eq!(allowance.to_string(), normal);
            assert_eq!(normal.parse(), Ok(allowance));
        }
        for text in ["", "0", "-1/m", "5/0s", "5/", "many"] {
            assert!(text.parse::<Allowance>().is_err(), "{text}");
        }
    }
}
