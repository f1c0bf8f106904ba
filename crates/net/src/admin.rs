//! Carries out what a local client asks about the mesh.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use amp_mesh_link::{Endpoint, Frame, response};
use amp_mesh_protocol::{Error, ErrorCode, HostId, MessageId, Name, Result, SecretKey, Timestamp};
use serde_json::Value;

use crate::api::{Call, Door, HostStatus, Listen, Request, Rights, RightsChange};
use crate::links::{self, Greeting};
use crate::membership::Membership;
use crate::node::Node;
use crate::status::GLANCE;
use crate::ticket::Ticket;
use crate::{Mesh, nats, ssh, within};

const USUAL_PORT: u16 = 7420;
const PORT_CHECK: Duration = Duration::from_millis(50);

const LINKED_WITHIN: Duration = Duration::from_secs(20);

impl Mesh {
    pub async fn answer(&self, request: Request) -> Result<Frame> {
        // A client takes the other code for a broker that is restarting, and would ask again.
        self.carry_out(request).await.map_err(|error| match error.code {
            ErrorCode::Unreachable => Error { code: ErrorCode::HostAbsent, ..error },
            _ => error,
        })
    }

    async fn carry_out(&self, request: Request) -> Result<Frame> {
        match request {
            Request::Init { name, door } => response(self.init(name, door).await?),
            Request::Join { ticket, name, door } => {
                response(self.join(ticket.parse()?, name, door).await?)
            }
            Request::Ssh { link, name, remote_name } => {
                response(ssh::introduce(self, link, name, remote_name).await?)
            }
            Request::Enrol { record, name, undecided } => {
                response(ssh::enrol(self, &record, name, undecided).await?)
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

    /// A new identity, and the socket that it will use.
    async fn prepare(
        &self,
        name: Name,
        mesh: Option<HostId>,
        door: Door,
    ) -> Result<(Membership, Endpoint)> {
        if let Some(node) = self.node_if_any()? {
            let message = format!(
                "this host is already in a mesh, as \"{}\"",
                node.membership().members.own().name
            );
            return Err(Error::new(ErrorCode::Conflict, message)
                .hint("`amp mesh ls` shows it, and `amp mesh leave` leaves it"));
        }
        let mut membership = Membership::new(name, mesh);
        let (key, anywhere) =
            (membership.members.key(), |port| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)));
        let bind = |address: SocketAddr| {
            let endpoint = Endpoint::bind(address, &key, door.listen != Listen::Nowhere)?;
            Result::<_>::Ok((SocketAddr::new(address.ip(), endpoint.port()), endpoint))
        };
        let bind_once_free = async |address| loop {
            match bind(address) {
                Err(_) if self.may_still_hold_a_port() => tokio::time::sleep(PORT_CHECK).await,
                bound => return bound,
            }
        };
        let (address, endpoint) = match door.listen {
            Listen::At(address) => bind_once_free(address)
                .await
                .map_err(|it| it.hint("give --listen another address"))?,
            Listen::Anywhere => {
                bind_once_free(anywhere(USUAL_PORT)).await.or_else(|_| bind(anywhere(0)))?
            }
            Listen::Nowhere => bind(anywhere(0))?,
        };
        membership.listen = Some(address).filter(|_| door.listen != Listen::Nowhere);
        membership.advertise = door.advertise;
        membership.describe(&self.home, Timestamp::now());
        Ok((membership, endpoint))
    }

    async fn init(&self, name: Name, door: Door) -> Result<HostStatus> {
        let _deciding = self.deciding.lock().await;
        let (membership, endpoint) = self.prepare(name, None, door).await?;
        let endpoint = membership.listen.map(|_| endpoint);
        let node = self.start(membership, endpoint)?;
        node.open_doors().await?;
        Ok(node.own_status().await)
    }

    async fn join(&self, ticket: Ticket, name: Name, door: Door) -> Result<HostStatus> {
        let _deciding = self.deciding.lock().await;
        let (mut membership, endpoint) = self.prepare(name, Some(ticket.mesh), door).await?;
        let knocking = async {
            let addresses = links::look_up(&ticket.addresses).await;
            let (channel, _) = endpoint
                .dial(&addresses, move |key| key == ticket.key)
                .await
                .map_err(unanswered)?;
            let (records, boot) = (membership.members.credentials(), MessageId::random());
            let welcome =
                links::greet(&channel, Greeting { records, boot, secret: Some(ticket.secret) })
                    .await;
            channel.close();
            let welcome = welcome?;
            let sponsor = welcome
                .records
                .first()
                .ok_or_else(|| Error::new(ErrorCode::Malformed, "the welcome is empty"))?;
            membership.members.admit(sponsor, Timestamp::now())
        };
        let sponsor = match knocking.await {
            Ok(sponsor) => sponsor,
            Err(error) => {
                endpoint.close().await;
                self.note_release();
                return Err(error);
            }
        };
        membership.sponsor = Some(sponsor);
        let node = self.start(membership, Some(endpoint))?;
        node.open_doors().await?;
        node.await_link(sponsor).await
    }
}

fn unanswered(error: Error) -> Error {
    match error.code {
        ErrorCode::Unreachable => error.hint(
            "the port may be blocked, or amp not running there; `amp mesh ssh HOST` needs no UDP",
        ),
        ErrorCode::BadSignature => error.hint("get a new ticket with `amp mesh invite`"),
        _ => error,
    }
}

impl Node {
    /// Sidecars that are running learn of the mesh, and take their ports.
    pub(crate) async fn open_doors(&self) -> Result<()> {
        self.tell_mailboxes().await;
        self.describe()
    }

    /// Returns once both hosts know each other's mailboxes, and we know all its hosts.
    pub(crate) async fn await_link(&self, host: HostId) -> Result<HostStatus> {
        let acquainted = async {
            self.until(|state| {
                let members = &state.membership.members;
                let is_known = |id: &HostId| {
                    *id == self.id
                        || members.get(*id).is_some()
                        || members.own().revoked.contains(id)
                };
                state.neighbour(host).is_some()
                    && members.others().flat_map(|it| &it.vouches).all(is_known)
            })
            .await;
            self.refresh(host).await
        };
        // We are a member all the same, and the status says what is wrong.
        let _ = within(LINKED_WITHIN, acquainted).await;
        let membership = self.membership();
        let record = membership
            .members
            .get(host)
            .ok_or_else(|| crate::unreachable("it has been revoked"))?;
        Ok(self.status(record).await)
    }

    fn invite(&self, lasts: Duration) -> Result<String> {
        self.state().refusal().map_or(Ok(()), Err)?;
        self.describe()?;
        self.update(|membership, now| {
            let own = membership.members.own();
            if own.addresses.is_empty() {
                return Err(Error::new(
                    ErrorCode::Conflict,
                    "this host listens on no port, so nobody could use its ticket",
                )
                .hint("invite from a host that does, or link the other with `amp mesh ssh HOST`"));
            }
            let (key, addresses) = (own.keyring.current(own.id), own.addresses.clone());
            let ticket = Ticket { mesh: own.mesh, key, addresses, secret: MessageId::random() };
            membership.issue(ticket.secret, now + lasts);
            Ok(ticket.to_string())
        })
    }

    fn change_rights(&self, host: &Name, change: RightsChange) -> Result<Rights> {
        let id = self.host_named(host)?;
        self.update(|membership, _| {
            let rights = membership.rights.entry(id).or_default();
            rights.tasks = change.tasks.unwrap_or(rights.tasks);
            rights.peek = change.peek.unwrap_or(rights.peek);
            rights.team = change.team.unwrap_or(rights.team);
            rights.spawn = change.spawn.unwrap_or(rights.spawn);
            rights.profiles = change.profiles.unwrap_or(rights.profiles.clone());
            Ok(rights.clone())
        })
    }

    /// Returns the hosts that only the revoked one had vouched for.
    async fn revoke(&self, host: &Name) -> Result<Vec<Name>> {
        let id = self.host_named(host)?;
        let guests = self.update(|membership, now| {
            let members = &mut membership.members;
            let theirs = members.get(id).map(|it| it.vouches.clone()).unwrap_or_default();
            let guests = members
                .others()
                .filter(|it| theirs.contains(&it.id) && !members.own().vouches.contains(&it.id));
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
        self.update(|membership, now| {
            membership.members.rotate(&SecretKey::generate(), now, now + lasts);
            Ok(())
        })?;
        self.use_new_key()
    }

    async fn refresh(&self, host: HostId) -> Result<()> {
        self.learn(&[self.call(host, &Call::Record).await?]).map(drop)
    }
}
