//! The file: a tar of the manifest, the key, the store, the attachments and the digests of
//! all those, in that order. `spec/store.md` describes it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use amp_mesh_host::{Card, MailboxDir, files, input};
use amp_mesh_protocol::{Attachment, Digest, Error, IoContext, Result, Timestamp, err};
use amp_mesh_sidecar::agent::Agent;
use amp_mesh_team::notes::Note;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

const FORMAT: u32 = 1;

const MANIFEST: &str = "amp-mesh-agent.json";

const SUMS: &str = "SHA256SUMS";

/// The largest manifest. A team's notes take an eighth of this at most, before JSON escaping.
const MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub card: Card,
    /// `None` if the agent has no pane, and fetches its mail.
    pub agent: Option<Agent>,
    pub notes: Vec<Note>,
    /// Each attachment, with the time at which its last message expires.
    pub attachments: Vec<(Attachment, Timestamp)>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    rest: T,
}

impl Manifest {
    /// The name of each further entry, and where its file is.
    fn entries(
        &self,
        mailbox: &MailboxDir,
        place: impl Fn(&Attachment) -> PathBuf,
    ) -> Vec<(String, PathBuf)> {
        let attached = self.attachments.iter().enumerate();
        let attached = attached.map(|(at, (file, _))| (format!("attachments/{at}"), place(file)));
        let own = [("key".into(), mailbox.key()), ("mail.redb".into(), mailbox.store())];
        own.into_iter().chain(attached).collect()
    }
}

pub(super) fn write(
    to: &File,
    manifest: &Manifest,
    mailbox: &MailboxDir,
    place: impl Fn(&Attachment) -> PathBuf,
) -> io::Result<()> {
    let mut tar = tar::Builder::new(BufWriter::new(to));
    let mut sums = String::new();
    let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, rest: manifest })?;
    sums += &append(&mut tar, MANIFEST, json.len() as u64, &*json)?;
    for (name, path) in manifest.entries(mailbox, place) {
        let file = File::open(path)?;
        sums += &append(&mut tar, &name, file.metadata()?.len(), file)?;
    }
    append(&mut tar, SUMS, sums.len() as u64, sums.as_bytes())?;
    tar.into_inner()?.flush()
}

/// Appends an entry, and returns its line for `SHA256SUMS`.
fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> io::Result<String> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    let mut content = Summed::of(content);
    tar.append_data(&mut header, name, &mut content).map(|()| content.line(name))
}

/// Takes the digest of what is read through it.
struct Summed<R>(R, Sha256);

impl<R> Summed<R> {
    fn of(content: R) -> Self {
        Self(content, Sha256::new())
    }

    /// The digest as `sha256sum` prints it.
    fn line(self, name: &str) -> String {
        format!("{}  {name}\n", Digest(self.1.finalize().into()))
    }
}

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.update(&buffer[..*length]))
    }
}

/// Unpacks an archive to the paths that `places` derives from the manifest. No entry's name is ever
/// used as a path.
pub(super) fn read<P: Fn(&Attachment) -> PathBuf>(
    path: &Path,
    places: impl FnOnce(&Manifest) -> Result<(MailboxDir, P)>,
) -> Result<Manifest> {
    let file = input::open_stream(path).cannot("read", path)?;
    let mut tar = tar::Archive::new(BufReader::new(file));
    let mut entries = tar.entries().cannot("read", path)?;
    let mut next = |name: &str| {
        let entry = entries.next().and_then(Result::ok);
        let entry = entry.filter(|it| *it.path_bytes() == *name.as_bytes());
        entry.ok_or_else(|| damaged(path, &format!("it lacks {name}")))
    };
    let mut entry = Summed::of(next(MANIFEST)?.take(MANIFEST_BYTES));
    let json: serde_json::Value =
        serde_json::from_reader(&mut entry).map_err(|cause| damaged(path, &cause))?;
    let mut sums = entry.line(MANIFEST);
    if json["format"].as_u64() > Some(FORMAT.into()) {
        let path = path.display();
        let error = err!(NewerFormat, "{path} has format {}, from a newer amp", json["format"]);
        return Err(error.hint("upgrade amp here"));
    }
    let manifest: Manifest = serde_json::from_value(json).map_err(|it| damaged(path, &it))?;
    manifest.attachments.iter().try_for_each(|(file, _)| file.validate())?;
    let (mailbox, place) = places(&manifest)?;
    for (name, target) in manifest.entries(&mailbox, place) {
        files::make_private_dir(target.parent().unwrap_or(&target))?;
        let (mut entry, mut draft) = (Summed::of(next(&name)?), files::draft_of(&target)?);
        if io::copy(&mut entry, &mut draft).cannot("write", &target)? != entry.0.size() {
            return Err(damaged(path, &"it is cut short"));
        }
        files::publish(draft, &target)?;
        sums += &entry.line(&name);
    }
    let mut promised = Vec::new();
    next(SUMS)?.take(sums.len() as u64).read_to_end(&mut promised).cannot("read", path)?;
    if promised != sums.as_bytes() {
        return Err(damaged(path, &"it is damaged, and does not fit its digests"));
    }
    Ok(manifest)
}

pub(super) fn damaged(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    err!(Damaged, "{} is not a whole file of `amp export`: {cause}", path.display())
        .hint("copy it again; nothing here has changed")
}
