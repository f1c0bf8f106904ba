//! TOML files and durations, as people write them.

use std::path::Path;
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, Result, limits};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

/// An error names the line.
pub fn parse_toml<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    let broken = |offset: usize, cause: &str| {
        let line = 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        let message = format!("{}, line {line}: {}", path.display(), cause.trim());
        Error::new(ErrorCode::BadConfig, message)
            .hint("correct that line, or delete it to get the default")
    };
    let text = str::from_utf8(bytes)
        .map_err(|cause| broken(cause.valid_up_to(), "the file is not saved as UTF-8"))?;
    toml::from_str(text)
        .map_err(|cause| broken(cause.span().map_or(0, |span| span.start), cause.message()))
}

/// `500ms`, `30s`, `5m`, `2h`, `7d`; a bare number means seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    // The bound keeps every sum of an instant and a duration from overflowing.
    parsed.filter(|duration| *duration <= limits::LONGEST_TTL).ok_or_else(|| {
        let message =
            format!("{text:?} is not a duration of up to ten years, such as 500ms, 30s, 5m or 2h");
        Error::new(ErrorCode::InvalidInput, message)
    })
}

pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse_duration(&text_or_number(from)?).map_err(D::Error::custom)
}

pub fn text_or_number<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}
