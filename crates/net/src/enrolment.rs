//! Joining a mesh over SSH, where the login stands in for a ticket.

use amp_mesh_host::machine_name;
use amp_mesh_link::{Frame, Link, within};
use amp_mesh_protocol::{FrameKind, HostRecord, Name, Result, Signed, Timestamp, err};
use serde_json::json;

use crate::Mesh;
use crate::api::{HostStatus, Request, SshLink};
use crate::membership::Membership;
use crate::node::Node;
use crate::ssh::{self, CONNECT_WITHIN};

/// Makes the two hosts members of one mesh, whichever had one, and keeps an SSH link open.
pub(crate) async fn introduce(
    mesh: &Mesh,
    link: SshLink,
    name: Option<Name>,
    remote_name: Option<Name>,
) -> Result<HostStatus> {
    let deciding = mesh.deciding.lock().await;
    let (_ssh, stream) = ssh::connect(&link, true).await?;
    let mut remote = within(CONNECT_WITHIN, Link::handshake(stream)).await?;
    let remote_name = remote_name.or_else(|| name_for(&link.destination));
    let mut enrol = async |ours: &Membership, undecided| {
        let name = remote_name.clone().filter(|name| ours.members.holder_of(name).is_none());
        let request =
            json!({"mesh": Request::Enrol { record: ours.members.signed(), name, undecided }});
        let request = Frame::json(FrameKind::REQUEST, &request);
        let answer = within(CONNECT_WITHIN, remote.ask(&request, FrameKind::RESPONSE)).await;
        answer?.parse_json::<Signed<HostRecord>>()
    };
    let adopt = |ours: &mut Membership, theirs: &Signed<HostRecord>| {
        let id = ours.members.admit(theirs, Timestamp::now())?;
        ours.ssh.insert(id, link.clone());
        Result::<_>::Ok(id)
    };
    let (node, host) = match mesh.node_if_any()? {
        Some(node) => {
            let ours = node.membership();
            let mut theirs = enrol(&ours, ours.is_undecided()).await?;
            let their_mesh = theirs.unverified()?.mesh;
            if their_mesh != ours.members.own().mesh && ours.is_undecided() {
                node.amend(|ours, now| ours.move_to(their_mesh, now))?;
                theirs = enrol(&node.membership(), false).await?;
            }
            (node.clone(), node.update(|ours, _| adopt(ours, &theirs))?)
        }
        None => {
            let name = name.or_else(machine_name).ok_or_else(|| {
                err!(Usage, "this host needs a name").hint("give it one with --name")
            })?;
            let mut ours = Membership::new(name, None);
            let mut theirs = enrol(&ours, true).await?;
            let their_mesh = theirs.unverified()?.mesh;
            if their_mesh != ours.members.own().mesh {
                ours.move_to(their_mesh, Timestamp::now());
                theirs = enrol(&ours, false).await?;
            }
            let host = adopt(&mut ours, &theirs)?;
            (mesh.start(ours, None)?, host)
        }
    };
    drop(deciding);
    node.announce_mesh().await?;
    node.await_link(host).await
}

/// Derives a host name from an SSH destination. An IP address gets dashes for its dots.
fn name_for(destination: &str) -> Option<Name> {
    let host = destination.rsplit('@').next()?.trim_start_matches("ssh://");
    match host.starts_with(|ch: char| ch.is_ascii_digit()) {
        true => host.replace(['.', ':'], "-").parse().ok(),
        false => host.split(['.', ':']).next()?.parse().ok(),
    }
}

/// The other side of [`introduce`]. Whoever asks has logged in as our user, and so is let in.
pub(crate) async fn enrol(
    mesh: &Mesh,
    theirs: &Signed<HostRecord>,
    name: Option<Name>,
    undecided: bool,
) -> Result<Signed<HostRecord>> {
    let _deciding = mesh.deciding.try_lock().map_err(|_| {
        err!(Conflict, "the other host is this one, or is joining a mesh right now")
    })?;
    let node = match mesh.node_if_any()? {
        Some(node) => take_in(&node, theirs, undecided).map(|()| node)?,
        None => {
            let name = name.ok_or_else(|| {
                err!(Conflict, "the other host needs a name that no member has")
                    .hint("give it one with --remote-name")
            })?;
            let mut ours = Membership::new(name, Some(theirs.unverified()?.mesh));
            ours.members.admit(theirs, Timestamp::now())?;
            mesh.start(ours, None)?
        }
    };
    node.announce_mesh().await?;
    Ok(node.membership().members.signed())
}

/// Admits the other host. If the meshes differ, an undecided host moves to the other's mesh; when
/// that is the asking host, it asks again after moving.
fn take_in(node: &Node, theirs: &Signed<HostRecord>, undecided: bool) -> Result<()> {
    let mesh = theirs.unverified()?.mesh;
    node.update(|ours, now| {
        if ours.is_undecided() {
            ours.move_to(mesh, now);
        }
        match (ours.members.own().mesh == mesh, undecided) {
            (true, _) => ours.members.admit(theirs, now).map(drop),
            (false, true) => Ok(()),
            (false, false) => Err(err!(Conflict, "the two hosts are in different meshes")
                .hint("run `amp mesh leave` on the one that is to change")),
        }
    })
}
