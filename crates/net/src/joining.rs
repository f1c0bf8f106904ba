//! Founding a mesh, and joining one with a ticket.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use amp_mesh_link::{Endpoint, within};
use amp_mesh_protocol::{Error, ErrorCode, HostId, MessageId, Name, Result, Timestamp, err};

use crate::api::{HostStatus, Listen, Reach};
use crate::links::{self, Greeting};
use crate::membership::Membership;
use crate::node::Node;
use crate::ticket::Ticket;
use crate::{Mesh, unreachable};

const USUAL_PORT: u16 = 7420;
const PORT_CHECK: Duration = Duration::from_millis(50);

const LINKED_WITHIN: Duration = Duration::from_secs(20);

impl Mesh {
    pub(crate) async fn init(&self, name: Name, reach: Reach) -> Result<HostStatus> {
        let _deciding = self.deciding.lock().await;
        let (membership, endpoint) = self.prepare(name, None, reach).await?;
        let endpoint = membership.listen.map(|_| endpoint);
        let node = self.start(membership, endpoint)?;
        node.announce_mesh().await?;
        Ok(node.own_status().await)
    }

    pub(crate) async fn join(
        &self,
        ticket: Ticket,
        name: Name,
        reach: Reach,
    ) -> Result<HostStatus> {
        let _deciding = self.deciding.lock().await;
        let (mut membership, endpoint) = self.prepare(name, Some(ticket.mesh), reach).await?;
        let joining = async {
            let addresses = links::look_up(&ticket.addresses).await;
            let dialled = endpoint.dial(&addresses, move |key| key == ticket.key).await;
            let (channel, _) = dialled.map_err(unanswered)?;
            let (records, boot) = (membership.members.credentials(), MessageId::random());
            let greeting = Greeting { records, boot, secret: Some(ticket.secret) };
            let welcome = links::greet(&channel, greeting).await;
            channel.close();
            let welcome = welcome?;
            let sponsor =
                welcome.records.first().ok_or_else(|| err!(Malformed, "the welcome is empty"))?;
            membership.members.admit(sponsor, Timestamp::now())
        };
        let sponsor = match joining.await {
            Ok(sponsor) => sponsor,
            Err(error) => {
                endpoint.close().await;
                self.note_release();
                return Err(error);
            }
        };
        membership.sponsor = Some(sponsor);
        let node = self.start(membership, Some(endpoint))?;
        node.announce_mesh().await?;
        node.await_link(sponsor).await
    }

    /// Makes a new identity, and binds the socket that it will use.
    async fn prepare(
        &self,
        name: Name,
        mesh: Option<HostId>,
        reach: Reach,
    ) -> Result<(Membership, Endpoint)> {
        if let Some(node) = self.node_if_any()? {
            let name = node.membership().members.own().name.clone();
            return Err(err!(Conflict, "this host is already in a mesh, as \"{name}\"")
                .hint("`amp mesh ls` shows it, and `amp mesh leave` leaves it"));
        }
        let mut membership = Membership::new(name, mesh);
        let (key, anywhere) =
            (membership.members.key(), |port| SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)));
        let bind = |address: SocketAddr| {
            let endpoint = Endpoint::bind(address, &key, reach.listen != Listen::Nowhere)?;
            Result::<_>::Ok((SocketAddr::new(address.ip(), endpoint.port()), endpoint))
        };
        let bind_once_free = async |address| loop {
            match bind(address) {
                Err(_) if self.may_still_hold_a_port() => tokio::time::sleep(PORT_CHECK).await,
                bound => return bound,
            }
        };
        let (address, endpoint) = match reach.listen {
            Listen::At(address) => bind_once_free(address)
                .await
                .map_err(|it| it.hint("give --listen another address"))?,
            Listen::Anywhere => {
                bind_once_free(anywhere(USUAL_PORT)).await.or_else(|_| bind(anywhere(0)))?
            }
            Listen::Nowhere => bind(anywhere(0))?,
        };
        membership.listen = Some(address).filter(|_| reach.listen != Listen::Nowhere);
        membership.advertise = reach.advertise;
        membership.describe(&self.home, Timestamp::now());
        Ok((membership, endpoint))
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
    pub(crate) fn invite(&self, lasts: Duration) -> Result<String> {
        self.state().refusal().map_or(Ok(()), Err)?;
        self.describe()?;
        self.update(|membership, now| {
            let own = membership.members.own();
            if own.addresses.is_empty() {
                let hint =
                    "invite from a host that does, or link the other with `amp mesh ssh HOST`";
                let error =
                    err!(Conflict, "this host listens on no port, so nobody could use its ticket");
                return Err(error.hint(hint));
            }
            let (key, addresses) = (own.keyring.current(own.id), own.addresses.clone());
            let ticket = Ticket { mesh: own.mesh, key, addresses, secret: MessageId::random() };
            membership.issue(ticket.secret, now + lasts);
            Ok(ticket.to_string())
        })
    }

    /// Tells running sidecars about the mesh, and puts the ports that they open into our record.
    pub(crate) async fn announce_mesh(&self) -> Result<()> {
        self.tell_mailboxes().await;
        self.describe()
    }

    /// Returns once both hosts know each other's mailboxes, and we know all the members.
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
        // We are a member even if this times out, and the status then says what is wrong.
        let _ = within(LINKED_WITHIN, acquainted).await;
        let membership = self.membership();
        let record =
            membership.members.get(host).ok_or_else(|| unreachable("it has been revoked"))?;
        Ok(self.status(record).await)
    }
}
