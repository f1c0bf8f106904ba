//! The buttons under a request.

use amp_mesh_protocol::{Request, excerpt};

use super::wording;
use crate::adapter::Button;

/// One row on Discord. A question with more options is answered by typing.
const MOST: usize = 5;

/// WhatsApp takes 20 characters, of which an option's number needs some.
const LABEL_CHARS: usize = 15;

/// Each has the request's whole id, so an old button can never answer a later request.
pub(super) fn of(request: &Request) -> Vec<Button> {
    let (id, accepts, fits) = (request.id, request.accepts, wording::fits(request));
    let verdict = |label: &str| Button {
        label: label.into(),
        says: format!("/{} {id}", label.to_lowercase()),
    };
    if accepts.approve || !fits {
        let offered = [("Approve", accepts.approve && fits), ("Deny", accepts.deny)];
        return offered.into_iter().filter(|it| it.1).map(|it| verdict(it.0)).collect();
    }
    let option = |(words, number): (&String, usize)| Button {
        label: format!("{number}. {}", excerpt(words, LABEL_CHARS)),
        says: format!("/answer {id} {number}"),
    };
    let is_one_tap = request.options.len() <= MOST && !accepts.several;
    request.options.iter().zip(1..).filter(|_| is_one_tap).map(option).collect()
}
