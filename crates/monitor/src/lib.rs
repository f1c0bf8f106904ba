//! Watching the bus. Nothing here changes it, and nothing makes a sidecar poll a quiet pane.
//!
//! [`Monitor`] is the one stream of events that both dashboards draw, and [`Viewer`] follows one
//! pane for them. [`trace`] and [`metrics`] answer one question each.

mod agent;
mod board;
mod event;
mod feed;
mod hosts;
pub mod metrics;
mod monitor;
mod pane;
pub mod requests;
mod status_feed;
pub mod trace;

pub use self::agent::{Agent, Need};
pub use self::board::{Board, Card};
pub use self::event::{Approval, Event};
pub use self::feed::{Feed, News};
pub use self::hosts::{localise, other_hosts, this_host};
pub use self::monitor::{Monitor, Start};
pub use self::pane::{Colour, Picture, Span, Viewer};
pub use self::status_feed::glance;
