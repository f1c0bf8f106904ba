//! Shows a person how the files of a message get on to another host.

use std::time::{Duration, Instant};

use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{MessageId, Result, Status};
use indicatif::{ProgressBar, ProgressStyle};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// After this long without progress the command returns, and the transfer goes on.
const STALLED_AFTER: Duration = Duration::from_secs(3);

/// Returns once the message is stored, or its transfer has stalled.
pub(super) async fn follow(mailbox: &mut Client, id: MessageId, bytes: u64) -> Result<Status> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(bytes).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let mut moved_at = Instant::now();
    loop {
        let (status, sent) =
            (mailbox.summary(id).await?.status, mailbox.transit(id).await?.attached_bytes);
        if sent > bar.position() {
            moved_at = Instant::now();
        }
        bar.set_position(sent.max(bar.position()));
        if status != Status::Queued || moved_at.elapsed() > STALLED_AFTER {
            bar.finish_and_clear();
            return Ok(status);
        }
        tokio::time::sleep(REDRAW_EVERY).await;
    }
}
