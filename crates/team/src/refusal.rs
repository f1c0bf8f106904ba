//! A refusal or a panic concerns one request or job, and what that had changed is undone. Only a
//! failure of the store ends a step.

use amp_mesh_mailbox::store::{Fault, Outcome, Transaction};
use amp_mesh_protocol::Error;

pub(super) fn caught<'t, T>(
    store: &mut Transaction<'t>,
    work: impl FnOnce(&mut Transaction<'t>) -> Outcome<T>,
) -> Outcome<Result<T, Error>> {
    refusal_in(store.atomically(work))
}

/// For work that writes nothing before it refuses.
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
