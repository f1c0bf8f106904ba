//! A refusal concerns one request or job. Only a failure of the store ends a step.

use amp_mesh_mailbox::store::{Fault, Outcome};
use amp_mesh_protocol::Error;

pub(super) fn caught<T>(outcome: Outcome<T>) -> Outcome<Result<T, Error>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused(error)) => Ok(Err(error)),
        Err(storage) => Err(storage),
    }
}

/// One job that cannot go on must not stop the rest. Its deadline ends it.
pub(super) fn isolated(outcome: Outcome<()>) -> Outcome<()> {
    if let Err(error) = caught(outcome)? {
        tracing::warn!(code = ?error.code, "a job cannot go on");
    }
    Ok(())
}
