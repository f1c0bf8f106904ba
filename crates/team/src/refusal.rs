//! Confines a refusal or a panic to one request or job, whose changes are undone. Only a failure of
//! the store ends a whole step.

use amp_mesh_mailbox::store::{Fault, Outcome, Transaction};
use amp_mesh_protocol::Error;

pub(super) fn caught<'t, T>(
    store: &mut Transaction<'t>,
    work: impl FnOnce(&mut Transaction<'t>) -> Outcome<T>,
) -> Outcome<Result<T, Error>> {
    refusal_in(store.atomically(work))
}

/// Separates a refusal from a failure of the store. Unlike [`caught`], this undoes no writes.
pub(super) fn refusal_in<T>(outcome: Outcome<T>) -> Outcome<Result<T, Error>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Refused(error)) => Ok(Err(error)),
        Err(storage) => Err(storage),
    }
}

/// One job that cannot go on must not stop the rest. Each step tries it again, until its deadline.
pub(super) fn isolated<'t>(
    store: &mut Transaction<'t>,
    work: impl FnOnce(&mut Transaction<'t>) -> Outcome<()>,
) -> Outcome<()> {
    if let Err(error) = caught(store, work)? {
        tracing::warn!(code = ?error.code, "a job cannot go on");
    }
    Ok(())
}
