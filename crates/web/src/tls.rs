//! The server's certificate: the person's, or else one of its own making.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use amp_mesh_host::{Home, files, written};
use amp_mesh_protocol::{Result, err};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::Site;

impl Site {
    /// The file that a client must trust, if no authority has signed it.
    pub fn self_signed(&self, home: &Home) -> Option<PathBuf> {
        (self.has_tls() && self.certificate.is_none()).then(|| own_certificate(home))
    }

    /// Checks that the server could load or make its certificate.
    pub fn try_certificate(&self, home: &Home) -> Result<()> {
        files::make_private_dir(&home.web())?;
        acceptor(home, self).map(drop)
    }
}

fn own_certificate(home: &Home) -> PathBuf {
    home.web().join("certificate.pem")
}

pub(crate) fn acceptor(home: &Home, site: &Site) -> Result<Option<TlsAcceptor>> {
    let (certificate, key) = match &site.certificate {
        Some(given) => given.clone(),
        None if site.has_tls() => self_signed(home, site)?,
        None => return Ok(None),
    };
    let unusable = |path: &Path, cause: &dyn std::fmt::Display| {
        err!(BadConfig, "cannot use {}: {cause}", path.display())
            .hint("--cert takes a certificate chain and --key its private key, both in PEM")
    };
    let pem = |path: &Path| {
        let bytes = files::read_bounded(path).map_err(|cause| unusable(path, &cause));
        bytes.map(|bytes| written::to_utf8(&bytes))
    };
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(&pem(&certificate)?).collect();
    let chain = chain.map_err(|cause| unusable(&certificate, &cause))?;
    let secret =
        PrivateKeyDer::from_pem_slice(&pem(&key)?).map_err(|cause| unusable(&key, &cause))?;
    let config = ServerConfig::builder_with_provider(amp_mesh_gateway::crypto::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Some(Arc::new(config.map_err(|cause| unusable(&certificate, &cause))?).into()))
}

/// A certificate is reused while it has the right names, since clients were told to trust it.
fn self_signed(home: &Home, site: &Site) -> Result<(PathBuf, PathBuf)> {
    let (certificate, key) = (own_certificate(home), home.web().join("key.pem"));
    let made_for = home.web().join("names.json");
    let mut names = site.names();
    names.push(site.local_address().ip().to_string());
    if files::read_json(&made_for)?.as_ref() != Some(&names) || !certificate.exists() {
        let made = rcgen::generate_simple_self_signed(names.clone()).map_err(|cause| {
            err!(BadConfig, "cannot make a certificate: {cause}").hint("check --allow-host")
        })?;
        files::remove(&made_for)?;
        files::write(&key, made.signing_key.serialize_pem().as_bytes())?;
        files::write(&certificate, made.cert.pem().as_bytes())?;
        files::write_json(&made_for, &names)?;
    }
    Ok((certificate, key))
}
