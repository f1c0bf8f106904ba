//! Gets attached files to another host, ahead of the messages that name them.

use std::time::{Duration, Instant};

use amp_mesh_link::{Frame, within};
use amp_mesh_protocol::{
    Attachment, Envelope, ErrorCode, FrameKind, Post, Result, Timestamp, limits,
};

use crate::abroad::Chunk;
use crate::attachments;
use crate::connection::ANSWER_WITHIN;
use crate::service::Service;

/// A trip sends files for this long, and then lets other mail have its turn.
const SLICE: Duration = Duration::from_millis(500);

/// Sends the files of `post` for a while, and removes the messages whose files are incomplete.
/// Returns whether it removed any.
pub(crate) async fn ship(service: &Service, post: &mut Post) -> Result<bool> {
    let (deadline, withdrawn) = (Instant::now() + SLICE, post.manifest.unverified()?.withdrawn);
    let mut held = [false; 4];
    for signed in std::mem::take(&mut post.envelopes) {
        if let Ok(envelope) = signed.unverified() {
            let held = &mut held[envelope.priority as usize];
            for file in envelope.content.attachments.iter().filter(|_| withdrawn.is_empty()) {
                *held = *held || !send(service, &envelope, file, deadline).await?;
            }
            if *held {
                continue;
            }
        }
        post.envelopes.push(signed);
    }
    Ok(held.contains(&true))
}

/// Whether all of the file has gone.
async fn send(
    Service { mailbox, carrier }: &Service,
    message: &Envelope,
    file: &Attachment,
    deadline: Instant,
) -> Result<bool> {
    let (home, to, state) = (mailbox.home(), message.to.key, &mailbox.sender_state);
    loop {
        let known = state.progress(to, file);
        if known == Some(file.size) || Instant::now() > deadline {
            return Ok(known == Some(file.size));
        }
        // The first chunk is empty, and only asks where to go on.
        let (offset, most) = known.map_or((0, 0), |offset| (offset, limits::CHUNK_BYTES));
        let sending = async {
            let bytes = attachments::read_part(home, file, offset, most)?;
            let end = offset + bytes.len() as u64;
            // A person's mailbox keeps a file for as long as it has the message, and no longer.
            let is_for_person = message.to.address.name.is_me();
            let until =
                if is_for_person { Timestamp::now() + limits::TTL } else { message.expires_at };
            let chunk = Chunk { of: file.clone(), until, offset, bytes };
            let frame = Frame::postcard(FrameKind::CHUNK, &chunk);
            let answer = within(ANSWER_WITHIN, carrier.carry(to, &frame)).await?;
            if answer.kind == FrameKind::PARKED { Ok(end) } else { answer.parse_json() }
        };
        match sending.await {
            Ok(has) => state.note_progress(to, file, has),
            Err(error)
                if error.code == ErrorCode::Damaged && !attachments::is_intact(home, file) =>
            {
                let id = message.id;
                return mailbox.transact(move |store| store.fail_damaged(id)).await.map(|()| false);
            }
            Err(error) => return Err(error),
        }
    }
}
