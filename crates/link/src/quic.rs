//! One UDP socket that dials and accepts QUIC connections under one key.

use std::fmt::Display;
use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use amp_mesh_protocol::{Error, ErrorCode, PublicKey, Result, SecretKey, err};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, Connection, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::pki_types::CertificateDer;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use crate::channel::Channel;
use crate::{Link, lost, tls};

/// Well under the time after which a NAT forgets a quiet flow.
const KEEP_ALIVE: Duration = Duration::from_secs(4);

/// A connection that has carried nothing for this long is dead, whatever its two ends believe.
const SILENCE: Duration = Duration::from_secs(15);

/// For the handshake and the hello together.
const CONNECT_WITHIN: Duration = Duration::from_secs(8);

/// What a connection can make us buffer until it is admitted.
const STRANGERS_WINDOW_BYTES: u32 = 64 << 10;

/// With this many connections open, a new peer must first prove its address. With `CONNECTIONS`, it
/// is ignored.
const UNPROVEN_CONNECTIONS: usize = 64;
const CONNECTIONS: usize = 512;

#[derive(Clone)]
pub struct Endpoint {
    quic: quinn::Endpoint,
    /// The key can change while the socket stays.
    client: ClientConfig,
    listens: bool,
}

/// A connection whose handshake is still to come.
pub struct Incoming(quinn::Incoming);

impl Endpoint {
    /// Unless it `listens`, the endpoint accepts no connections and only dials.
    pub fn bind(address: SocketAddr, key: &SecretKey, listens: bool) -> Result<Self> {
        let without_ipv6 = |cause: std::io::Error| match cause.kind() {
            std::io::ErrorKind::AddrInUse => Err(cause),
            _ if address.ip().is_unspecified() => {
                UdpSocket::bind((Ipv4Addr::UNSPECIFIED, address.port()))
            }
            _ => Err(cause),
        };
        let cannot = |cause| Error::io(&format!("listen at {address}"), &cause);
        let socket = UdpSocket::bind(address).or_else(without_ipv6).map_err(cannot)?;
        // Secrets that survive a restart let us reset a peer's stale connection at once.
        let derive =
            |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key.seed()), purpose);
        let reset = hmac::Key::new(hmac::HMAC_SHA256, derive(b"amp-mesh/1/reset").as_ref());
        let ids = derive(b"amp-mesh/1/ids");
        let ids = u64::from_be_bytes(std::array::from_fn(|index| ids.as_ref()[index]));
        let mut config = EndpointConfig::new(Arc::new(reset));
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));

        let (client, server) = configs(key)?;
        let quic =
            quinn::Endpoint::new(config, listens.then_some(server), socket, Arc::new(TokioRuntime));
        Ok(Self { quic: quic.map_err(cannot)?, client, listens })
    }

    /// Uses `key` for new connections. Open connections are not affected.
    pub fn change_key(&mut self, key: &SecretKey) -> Result<()> {
        let (client, server) = configs(key)?;
        self.quic.set_server_config(self.listens.then_some(server));
        self.client = client;
        Ok(())
    }

    pub fn port(&self) -> u16 {
        self.quic.local_addr().map_or(0, |address| address.port())
    }

    /// Tries all of `addresses` at once, and takes the first whose key is `wanted`.
    pub async fn dial(
        &self,
        addresses: &[SocketAddr],
        wanted: impl Fn(PublicKey) -> bool + Clone + Send + 'static,
    ) -> Result<(Channel, PublicKey)> {
        let mut attempts = JoinSet::new();
        for &address in addresses {
            let connecting = self.quic.connect_with(self.client.clone(), address, "amp");
            let wanted = wanted.clone();
            attempts.spawn(async move {
                let connection = connecting.map_err(lost)?.await.map_err(lost)?;
                let key = key_of(&connection).ok().filter(|key| wanted(*key));
                let key =
                    key.ok_or_else(|| err!(BadSignature, "another host answers at {address}"))?;
                let stream = connection.open_bi().await.map_err(lost)?;
                Ok((greet(connection, stream).await?, key))
            });
        }
        let tried = Vec::from_iter(addresses.iter().map(ToString::to_string)).join(", ");
        let mut error = err!(Unreachable, "no answer came over UDP from {tried}");
        let deadline = Instant::now() + CONNECT_WITHIN;
        while let Ok(Some(Ok(attempt))) = timeout_at(deadline, attempts.join_next()).await {
            match attempt {
                Ok(connected) => return Ok(connected),
                Err(Error { code: ErrorCode::Unreachable, .. }) => {}
                Err(specific) => error = specific,
            }
        }
        Err(error)
    }

    /// Cancel-safe.
    pub async fn accept(&self) -> Incoming {
        loop {
            let Some(incoming) = self.quic.accept().await else { return pending().await };
            match self.quic.open_connections() {
                CONNECTIONS.. => incoming.ignore(),
                UNPROVEN_CONNECTIONS.. if !incoming.remote_address_validated() => {
                    drop(incoming.retry())
                }
                _ => return Incoming(incoming),
            }
        }
    }

    /// Tells every peer, so that none waits for a timeout.
    pub async fn close(&self) {
        self.quic.close(0_u8.into(), b"");
        let _ = timeout(Duration::from_millis(50), self.quic.wait_idle()).await;
    }
}

impl Incoming {
    /// Returns the key that the peer has proven.
    pub async fn establish(self) -> Result<(Channel, PublicKey)> {
        let establishing = async {
            let connection = self.0.await.map_err(lost)?;
            let (key, stream) = (key_of(&connection)?, connection.accept_bi().await.map_err(lost)?);
            Ok((greet(connection, stream).await?, key))
        };
        timeout(CONNECT_WITHIN, establishing).await.map_err(lost)?
    }
}

/// The first stream carries the two hellos, and nothing else.
async fn greet(
    connection: Connection,
    (send, receive): (quinn::SendStream, quinn::RecvStream),
) -> Result<Channel> {
    match Link::handshake(tokio::io::join(receive, send)).await {
        Ok(link) => Ok(Channel::over_quic(connection, link.version())),
        Err(error) => {
            // Closing at once could keep our hello from the peer, which would not learn the cause.
            let _ = timeout(Duration::from_millis(500), connection.closed()).await;
            Err(error)
        }
    }
}

fn key_of(connection: &Connection) -> Result<PublicKey> {
    let keys = connection.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
    keys.and_then(|keys| tls::key_in(keys.first()?))
        .ok_or_else(|| err!(BadSignature, "the peer has shown no key"))
}

fn configs(key: &SecretKey) -> Result<(ClientConfig, ServerConfig)> {
    let unusable = |cause: &dyn Display| err!(Other, "cannot set up TLS: {cause}");
    let (client, server) = tls::configs(key).map_err(|cause| unusable(&cause))?;
    let client = QuicClientConfig::try_from(client).map_err(|cause| unusable(&cause))?;
    let server = QuicServerConfig::try_from(server).map_err(|cause| unusable(&cause))?;

    let mut transport = TransportConfig::default();
    transport
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(SILENCE.try_into().ok())
        .initial_rtt(Duration::from_millis(100))
        .receive_window(STRANGERS_WINDOW_BYTES.into())
        // A stranger's calls are read one by one, and a second would use up the window of the first.
        .max_concurrent_bidi_streams(1_u8.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None);
    let transport = Arc::new(transport);
    let mut client = ClientConfig::new(Arc::new(client));
    let mut server = ServerConfig::with_crypto(Arc::new(server));
    client.transport_config(transport.clone());
    server.transport_config(transport).max_incoming(CONNECTIONS);
    Ok((client, server))
}
