//! The log of the background processes: one file a day, shared by all of them. It names messages
//! by id, and holds no body, screen or variable.

use std::fmt;

use amp_mesh_host::{Config, Home};
use tracing::Level;
use tracing_appender::rolling::{Builder, Rotation};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::prelude::*;

const DAYS_KEPT: usize = 14;

/// The time, then which process speaks.
struct Prefix(String);

impl FormatTime for Prefix {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(writer)?;
        write!(writer, " [{}]", self.0)
    }
}

/// A log that cannot be written is no reason not to deliver mail, so this never fails.
pub(crate) fn start(home: &Home, process: &str) {
    let files = Builder::new().rotation(Rotation::DAILY).max_log_files(DAYS_KEPT);
    let Ok(file) = files.filename_prefix("amp").filename_suffix("log").build(home.logs()) else {
        return;
    };
    let level = Config::last_good(home).log.level;
    // A library's own account of its work may quote tokens and mail.
    let ours = Targets::new().with_target("amp", level).with_default(level.min(Level::WARN));
    let _ = tracing_subscriber::fmt()
        .with_writer(file)
        .with_timer(Prefix(process.into()))
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(ours)
        .try_init();
    // The panic's own message may quote mail.
    std::panic::set_hook(Box::new(|panic| tracing::error!(at = ?panic.location(), "panicked")));
}
