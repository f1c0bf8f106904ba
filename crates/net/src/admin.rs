//! Carries out what a local client asks about the mesh.

use amp_mesh_link::{Frame, response, within};
use amp_mesh_protocol::{Error, ErrorCode, Name, Result, SecretKey};
use serde_json::Value;

use crate::api::{Request, Rights, RightsChange};
use crate::node::Node;
use crate::status::GLANCE;
use crate::{Mesh, enrolment, nats};

impl Mesh {
    pub async fn answer(&self, request: Request) -> Result<Frame> {
        // A client takes `Unreachable` to mean that its broker is restarting, and would ask again.
        self.carry_out(request).await.map_err(|error| match error.code {
            ErrorCode::Unreachable => Error { code: ErrorCode::HostAbsent, ..error },
            _ => error,
        })
    }

    async fn carry_out(&self, request: Request) -> Result<Frame> {
        match request {
            Request::Init { name, reach } => response(self.init(name, reach).await?),
            Request::Join { ticket, name, reach } => {
                response(self.join(ticket.parse()?, name, reach).await?)
            }
            Request::Ssh { link, name, remote_name } => {
                response(enrolment::introduce(self, link, name, remote_name).await?)
            }
            Request::Enrol { record, name, undecided } => {
                response(enrolment::enrol(self, &record, name, undecided).await?)
            }
            Request::Leave => {
                let _deciding = self.deciding.lock().await;
                response(self.leave().await?)
            }
            Request::Invite { lasts } => response(self.node()?.invite(lasts)?),
            Request::Nats { settings } => {
                response(nats::configure(&*self.node()?, settings).await?)
            }
            Request::Hosts => response(self.node()?.hosts().await),
            Request::Agents => response(self.node()?.agents().await?),
            Request::Rights { host, change } => {
                response(self.node()?.change_rights(&host, change)?)
            }
            Request::Revoke { host } => response(self.node()?.revoke(&host).await?),
            Request::Rename { name } => {
                response(self.node()?.update(|it, now| it.members.rename(name, now))?)
            }
            Request::Rotate => response(self.node()?.rotate()?),
            Request::Route { host } => {
                let node = self.node()?;
                response(node.route_to(node.host_named(&host)?).0)
            }
            Request::SshLink { host } => {
                let node = self.node()?;
                response(node.membership().ssh.get(&node.host_named(&host)?))
            }
            Request::Refresh { host } => {
                let node = self.node()?;
                response(within(GLANCE, node.refresh(node.host_named(&host)?)).await?)
            }
            Request::Call { host, call } => {
                let node = self.node()?;
                let id = node.host_named(&host)?;
                let placed = |error: Error| match &error.hint {
                    Some(hint) if !hint.starts_with("on ") => {
                        let hint = format!("on {host}, {hint}");
                        error.hint(hint)
                    }
                    _ => error,
                };
                let answer = node.call::<Value>(id, &call).await;
                response(answer.map_err(|error| node.absence(id, placed(error)))?)
            }
        }
    }
}

impl Node {
    fn change_rights(&self, host: &Name, change: RightsChange) -> Result<Rights> {
        let id = self.host_named(host)?;
        self.update(|membership, _| {
            let rights = membership.rights.entry(id).or_default();
            rights.tasks = change.tasks.unwrap_or(rights.tasks);
            rights.transcripts = change.transcripts.unwrap_or(rights.transcripts);
            rights.approve = change.approve.unwrap_or(rights.approve);
            rights.code = change.code.unwrap_or(rights.code);
            rights.peek = change.peek.unwrap_or(rights.peek);
            rights.team = change.team.unwrap_or(rights.team);
            rights.spawn = change.spawn.unwrap_or(rights.spawn);
            rights.profiles = change.profiles.unwrap_or(rights.profiles.clone());
            Ok(rights.clone())
        })
    }

    /// Returns the hosts that the revoked one had vouched for and that this host had not.
    async fn revoke(&self, host: &Name) -> Result<Vec<Name>> {
        let id = self.host_named(host)?;
        let guests = self.update(|membership, now| {
            let members = &mut membership.members;
            let theirs = members.get(id).map(|it| it.vouches.clone()).unwrap_or_default();
            let is_guest = |id| theirs.contains(&id) && !members.own().vouches.contains(&id);
            let guests = members.others().filter(|it| is_guest(it.id));
            let guests = guests.map(|it| it.name.clone()).collect();
            members.revoke([id], now);
            membership.rights.remove(&id);
            membership.ssh.remove(&id);
            Ok(guests)
        })?;
        self.tell_mailboxes().await;
        Ok(guests)
    }

    fn rotate(&self) -> Result<()> {
        let lasts = self.settings.current().mail.ttl;
        self.amend(|ours, now| ours.members.rotate(&SecretKey::generate(), now, now + lasts))?;
        self.use_new_key()
    }
}
