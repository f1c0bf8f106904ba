//! The one error that crosses sockets and reaches people: a code, a cause and a hint.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs. The names are part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The command line makes no sense.
    Usage,
    /// A name, id, body or other value is not acceptable.
    InvalidInput,
    /// A value is past one of the [limits](crate::limits).
    TooLarge,
    /// No mailbox has this address, or it has another key now.
    UnknownAddress,
    /// No message has this id.
    UnknownMessage,
    /// Several messages start with this prefix.
    AmbiguousId,
    /// The request contradicts the present state, such as a name that is taken.
    Conflict,
    /// The caller is not who it would have to be.
    NotAllowed,
    /// The recipient holds all the undelivered mail it may.
    MailboxFull,
    /// A signature does not verify, or its key is not the sender's.
    BadSignature,
    /// Bytes from a peer cannot be decoded.
    Malformed,
    /// The peer speaks no version that we speak, or does not know the request.
    Unsupported,
    /// A config or provider file is broken.
    BadConfig,
    /// The disk has no room.
    DiskFull,
    /// A store or key file cannot be read.
    Damaged,
    /// A store was written by a later version.
    NewerFormat,
    /// Nobody answers at the socket. Trying again may work.
    Unreachable,
    /// The peer cannot take this now, and may soon.
    Busy,
    /// Another host cannot be reached.
    HostAbsent,
    /// A wait ran out; the work itself goes on.
    TimedOut,
    /// tmux is missing, too old or did not do as asked.
    Tmux,
    /// The agent's program is missing or ended at once.
    LaunchFailed,
    /// Any other failure of the system, and codes from later versions.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    /// The cause, in lower case and without a full stop. Never quotes a body.
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
}

/// An [`Error`] with this code and a formatted message, as in `err!(Conflict, "{name} is taken")`.
#[macro_export]
macro_rules! err {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorCode::$code, format!($($message)+))
    };
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Begins the message with what it is about, such as an agent or a line.
    #[must_use]
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// The cause and the hint, for a reader who gets them as text.
    pub fn with_hint(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!("\nHint: {hint}")).unwrap_or_default();
        format!("{self}{hint}")
    }

    /// A failure of the system while doing `action`, such as "read config.toml".
    pub fn io(action: &str, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        let error = |code| Self::new(code, format!("cannot {action}: {cause}"));
        match cause.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => error(ErrorCode::DiskFull)
                .hint("free some disk space and try again; mail that was accepted is safe"),
            PermissionDenied | ReadOnlyFilesystem => {
                error(ErrorCode::Other).hint("check the owner and permissions of that path")
            }
            NotFound | NotADirectory | IsADirectory => {
                error(ErrorCode::Other).hint("check the path")
            }
            NotSeekable => error(ErrorCode::Other).hint("put the content into an ordinary file"),
            _ => error(ErrorCode::Other),
        }
    }
}

/// Says which file an I/O error is about.
pub trait IoContext<T> {
    /// Fails with "cannot `verb` `path`: cause".
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(&format!("{verb} {}", path.display()), &cause.into()))
    }
}
