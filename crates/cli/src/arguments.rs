//! Values that several commands take.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;
use std::time::Duration;

use amp_mesh_mailbox::host::parse_duration;
use amp_mesh_protocol::{Content, Error, ErrorCode, Result, limits};
use amp_mesh_sidecar::agent::Reader;
use amp_mesh_sidecar::provider::Patterns;
use jiff::{ZonedDateTime, civil};
use serde::de::DeserializeOwned;

/// Parses one of our own types for clap, keeping the hint.
pub(crate) fn parsed<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Error| error.with_hint())
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    parse_duration(text)
}

/// How long it is until a time: `14:30`, which is the next such, or one with a date. It is local
/// unless it names an offset or a zone.
pub(crate) fn until(text: &str) -> Result<Duration> {
    /// A time that was computed a moment ago still means now.
    const JUST_NOW: i64 = 60;
    let (text, now) = (text.trim(), ZonedDateTime::now());
    let zone = || now.time_zone().clone();
    let next = |time: civil::Time| {
        let today = now.date().to_datetime(time).to_zoned_datetime(zone()).ok()?;
        let day = if today > now { now.date() } else { now.date().tomorrow().ok()? };
        day.to_datetime(time).to_zoned_datetime(zone()).ok()
    };
    let zoned = || {
        let dated = || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(zone()).ok();
        let clock = || next(format!("{text:0>5}").parse().ok().filter(|_| text.contains(':'))?);
        text.parse::<ZonedDateTime>()
            .ok()
            .or_else(|| if text.contains('[') { None } else { dated().or_else(clock) })
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(|| Some(zoned()?.timestamp()));
    let refuse = |cause: &str| {
        Error::new(ErrorCode::InvalidInput, format!("{text:?} {cause}"))
            .hint("write it like 14:30, \"2030-01-31 14:30\" or 2030-01-31T14:30Z")
    };
    let left = time.ok_or_else(|| refuse("is not a time"))?.duration_since(now.timestamp());
    match Duration::try_from(left) {
        Ok(left) if left <= limits::LONGEST_TTL => Ok(left + Duration::from_millis(1)),
        Ok(_) => Err(refuse("is over ten years away")),
        Err(_) if left.as_secs() > -JUST_NOW => Ok(Duration::ZERO),
        Err(_) => Err(refuse("has passed")),
    }
}

/// Parses one of our enums by the words that files use for it.
pub(crate) fn word<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_value(text.trim().to_lowercase().into()).map_err(|cause| {
        Error::new(ErrorCode::InvalidInput, cause.to_string().replace("variant", "value"))
    })
}

/// The body that a `TEXT` argument stands for: itself, or stdin for `-`.
pub(crate) fn body(text: OsString) -> Result<String> {
    text_within(text, limits::BODY_BYTES, Content::body_too_large)
}

/// As [`body`], for a text with a limit of its own.
pub(crate) fn text_within(
    text: OsString,
    limit: usize,
    too_large: fn() -> Error,
) -> Result<String> {
    let mut bytes = text.into_vec();
    if bytes == b"-" {
        bytes.clear();
        let mut stdin = std::io::stdin().take(limit as u64 + 1);
        stdin.read_to_end(&mut bytes).map_err(|cause| Error::io("read stdin", &cause))?;
    }
    if bytes.len() > limit {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|cause| {
        let at = cause.utf8_error().valid_up_to();
        Error::new(ErrorCode::InvalidInput, format!("the body is not UTF-8 text (from byte {at})"))
            .hint("convert it, for example with iconv, or send it as a file with --attach")
    })
}

/// How an agent's screen is read.
#[derive(clap::Args, Default)]
pub(crate) struct ReaderArgs {
    /// The CLI that it is, such as claude or codex (see `amp provider ls`)
    #[arg(long, short, value_name = "NAME", conflicts_with = "idle")]
    pub provider: Option<String>,
    /// For any other program: matches the cursor's row, less trailing blanks, at an empty prompt
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub idle: Option<String>,
    /// Matches near the prompt while the program works
    #[arg(long, value_name = "REGEX", requires = "idle", allow_hyphen_values = true)]
    pub busy: Option<String>,
    /// Matches near the prompt while the program waits for a person
    #[arg(long, value_name = "REGEX", requires = "idle", allow_hyphen_values = true)]
    pub blocked: Option<String>,
    /// Type bodies alone, without a header. For a shell or REPL, which will execute them
    #[arg(long, requires = "idle")]
    pub raw: bool,
    /// Pause between pasting and Enter, for a program that takes a quick Enter as text
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub settle: Option<Duration>,
}

impl ReaderArgs {
    /// `guess` names a provider when the flags name none.
    pub(crate) fn into_reader(self, guess: impl FnOnce() -> Result<String>) -> Result<Reader> {
        let Self { provider, idle, busy, blocked, raw, settle } = self;
        let Some(idle) = idle else {
            return Ok(Reader::Provider {
                name: provider.map_or_else(guess, Ok)?.to_lowercase(),
                settle,
            });
        };
        Ok(Reader::Plain(Patterns { idle, busy, blocked, raw, settle: settle.unwrap_or_default() }))
    }
}

/// `None` if the wait runs out.
pub(crate) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    tokio::time::timeout(timeout, work).await.ok().transpose()
}
