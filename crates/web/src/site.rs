//! Where and how the HTTP server listens. It is on for as long as this is on file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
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
    /// With its key. Without one, any address but loopback gets a self-signed one.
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

    /// How a program on this machine reaches it.
    pub(crate) fn local_address(&self) -> SocketAddr {
        match self.listen.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => {
                (Ipv4Addr::LOCALHOST, self.listen.port()).into()
            }
            IpAddr::V6(ip) if ip.is_unspecified() => {
                (std::net::Ipv6Addr::LOCALHOST, self.listen.port()).into()
            }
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

    /// As a service elsewhere would call it. Without TLS of our own, a name is a proxy's.
    pub fn public_url(&self) -> String {
        self.hosts
            .first()
            .filter(|_| !self.has_tls())
            .map_or_else(|| self.url(), |host| format!("https://{host}"))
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

    /// Besides addresses, which no other site's page can be served from.
    pub(crate) fn names(&self) -> Vec<String> {
        let machine = machine_name().filter(|_| !self.listen.ip().is_loopback());
        let machine =
            machine.into_iter().flat_map(|name| [name.to_string(), format!("{name}.local")]);
        self.hosts.iter().cloned().chain(["localhost".into()]).chain(machine).collect()
    }

    /// Fails as the server would. A port of 0 becomes a free one.
    pub fn try_address(&mut self) -> Result<()> {
        let bound = TcpListener::bind(self.listen).and_then(|listener| listener.local_addr());
        self.listen = bound.map_err(|cause| {
            Error::io(&format!("listen on {}", self.listen), &cause)
                .hint("choose another with --listen")
        })?;
        Ok(())
    }
}
