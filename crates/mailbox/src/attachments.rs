//! Attached files, kept once per host under their digest.
//!
//! A file's modification time is when its last message expires. That lets old ones be found
//! without asking any mailbox.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use amp_mesh_protocol::{Attachment, Digest, IoContext, Result, Timestamp, limits};
use sha2::{Digest as _, Sha256};

use crate::host::{Home, files};

pub fn path(home: &Home, attachment: &Attachment) -> PathBuf {
    home.attachments().join(attachment.sha256.to_string()).join(&attachment.name)
}

/// Copies a file into the home, durably, for a message that lives `until` then.
pub fn add(home: &Home, source: &Path, until: Timestamp) -> Result<Attachment> {
    let name = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let file = File::open(source).cannot("attach", source)?;
    let found = file.metadata().cannot("attach", source)?;
    if found.is_dir() {
        return Err(io::ErrorKind::IsADirectory).cannot("attach", source);
    }
    let mut attachment = Attachment { name, size: found.len(), sha256: Digest([0; 32]) };
    attachment.validate()?;

    files::make_private_dir(&home.attachments())?;
    let mut copy = files::draft_of(&home.attachments().join("new"))?;
    // A pipe has no size, and a file may grow.
    let bounded = file.take(limits::ATTACHMENT_BYTES + 1);
    (attachment.size, attachment.sha256) =
        copy_and_hash(bounded, copy.as_file_mut()).cannot("attach", source)?;
    attachment.validate()?;

    let target = path(home, &attachment);
    files::make_private_dir(target.parent().unwrap_or(&target))?;
    let promised = target.metadata().and_then(|earlier| earlier.modified());
    let until = promised.unwrap_or(SystemTime::UNIX_EPOCH).max(until.into());
    copy.as_file().set_modified(until).cannot("write", &target)?;
    copy.as_file().set_permissions(Permissions::from_mode(0o400)).cannot("write", &target)?;
    files::publish(copy, &target)?;
    Ok(attachment)
}

/// Whether the kept file is still the one that the sender signed for.
pub fn is_intact(home: &Home, attachment: &Attachment) -> bool {
    File::open(path(home, attachment))
        .and_then(|file| copy_and_hash(file, &mut io::sink()))
        .is_ok_and(|found| found == (attachment.size, attachment.sha256))
}

/// Deletes the files whose messages all expired `before` then, and abandoned copies.
pub fn prune(home: &Home, before: Timestamp) {
    let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let remove_if_old = |path: PathBuf| {
        let until = path.metadata().and_then(|file| file.modified());
        if until.is_ok_and(|until| Timestamp::from(until) < before) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
        }
    };
    for digest in entries(home.attachments()) {
        entries(digest.path()).for_each(|file| remove_if_old(file.path()));
        remove_if_old(digest.path());
    }
}

fn copy_and_hash(mut from: impl Read, to: &mut impl Write) -> io::Result<(u64, Digest)> {
    let (mut hasher, mut size) = (Sha256::new(), 0);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer)?;
        if read == 0 {
            return Ok((size, Digest(hasher.finalize().into())));
        }
        hasher.update(&buffer[..read]);
        to.write_all(&buffer[..read])?;
        size += read as u64;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_file_is_kept_for_its_longest_lived_message() {
        let temp = tempfile::tempdir().unwrap();
        let (home, source) = (Home::at(temp.path()), temp.path().join("notes.txt"));
        fs::write(&source, "abc").unwrap();
        let hour = |n: u64| Timestamp::now() + Duration::from_secs(3600 * n);

        let attachment = add(&home, &source, hour(5)).unwrap();
        assert!(attachment.sha256.to_string().starts_with("ba7816bf8f01cfea"));
        assert_eq!(add(&home, &source, hour(1)).unwrap(), attachment);
        prune(&home, hour(3));
        assert!(is_intact(&home, &attachment));
        prune(&home, hour(6));
        assert!(!is_intact(&home, &attachment));
        assert_eq!(fs::read_dir(home.attachments()).unwrap().count(), 0);
    }
}
