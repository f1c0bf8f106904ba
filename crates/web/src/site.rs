//! Where and how the HTTP server listens. The server runs for as long as these settings are saved.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroU32;
use std::path::PathBuf;

use amp_mesh_host::{Home, Lock, files, machine_name};
use amp_mesh_protocol::{Error, Result};
use serde::{Deserialize, Serialize};

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(1200).unwrap();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    pub listen: SocketAddr,
    /// The names that a request may use besides this machine's, such as a tunnel's.
    pub hosts: Vec<String>,
    /// A certificate and its key. The default is a self-signed one, or no TLS on loopback.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// A program on this machine may register an outside agent without a token.
    pub open_registration: bool,
    /// Requests a minute, for each credential.
    pub rate: NonZeroU32,
    /// Where workers work.
    pub dir: PathBuf,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7433).into(),
            hosts: Vec::new(),
            certificate: None,
            open_registration: false,
            rate: USUAL_RATE,
            dir: PathBuf::new(),
        }
    }
}

impl Site {
    pub fn load(home: &Home) -> Result<Option<Self>> {
        files::read_json(&home.web_settings())
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        files::write_json(&home.web_settings(), self)
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.certificate.is_some() || !self.listen.ip().is_loopback()
    }

    /// The address at which a program on this machine reaches the server.
    pub(crate) fn local_address(&self) -> SocketAddr {
        let port = self.listen.port();
        match self.listen.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, port).into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, port).into(),
            _ => self.listen,
        }
    }

    pub fn url(&self) -> String {
        match self.hosts.first() {
            Some(host) if self.has_tls() => format!("https://{host}:{}", self.listen.port()),
            _ if self.has_tls() => format!("https://{}", self.local_address()),
            _ => format!("http://{}", self.listen),
        }
    }

    /// The URL for a service elsewhere to call. If we have no TLS, a host name must be a proxy's.
    pub fn public_url(&self) -> String {
        let proxy = self.hosts.first().filter(|_| !self.has_tls());
        proxy.map_or_else(|| self.url(), |host| format!("https://{host}"))
    }

    /// The URL that another device can reach, if there is one.
    pub fn phone_url(&self) -> Option<String> {
        let ip = self.listen.ip();
        if !self.hosts.is_empty() {
            return Some(self.public_url());
        }
        let ip = if ip.is_unspecified() { address_in_the_network()? } else { ip };
        (!ip.is_loopback()).then(|| format!("https://{}", SocketAddr::new(ip, self.listen.port())))
    }

    pub(crate) fn note_served(&self, home: &Home) -> Result<()> {
        files::write_json(&home.web().join("served.json"), &(std::process::id(), self))
    }

    /// Whether the server that runs now listens with these settings.
    pub fn is_served(&self, home: &Home) -> bool {
        let served =
            files::read_json::<(u32, Self)>(&home.web().join("served.json")).ok().flatten();
        served.is_some_and(|(pid, site)| {
            site == *self && Lock::holder(&home.web_lock()).is_some_and(|it| it.pid == pid)
        })
    }

    /// The host names that a request may use. The guard checks IP addresses separately.
    pub(crate) fn names(&self) -> Vec<String> {
        let machine = machine_name().filter(|_| !self.listen.ip().is_loopback());
        let machine =
            machine.into_iter().flat_map(|name| [name.to_string(), format!("{name}.local")]);
        self.hosts.iter().cloned().chain(["localhost".into()]).chain(machine).collect()
    }

    /// Checks that the server could listen here. A port of 0 is replaced with a free one.
    pub fn try_address(&mut self) -> Result<()> {
        let bound = TcpListener::bind(self.listen).and_then(|listener| listener.local_addr());
        self.listen = bound.map_err(|cause| {
            Error::io(&format!("listen on {}", self.listen), &cause)
                .hint("choose another with --listen")
        })?;
        Ok(())
    }
}

/// A machine has other addresses too, such as those of containers, so the default route's comes first.
fn address_in_the_network() -> Option<IpAddr> {
    /// Connecting a UDP socket sends nothing, and this address is set aside for examples.
    const ELSEWHERE: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 9);
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    let routed = socket.connect(ELSEWHERE).and_then(|()| socket.local_addr()).map(|it| it.ip());
    let all = if_addrs::get_if_addrs().into_iter().flatten().map(|it| it.ip());
    routed.into_iter().chain(all).find(|ip| ip.is_ipv4() && !ip.is_loopback())
}
