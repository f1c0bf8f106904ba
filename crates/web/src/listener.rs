//! Accepts a limited number of connections, and drops those that are too slow.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use amp_mesh_host::Home;
use amp_mesh_protocol::{Error, Result};
use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::{Site, tls};

/// The most connections that are open at once. Further ones wait in the kernel's queue.
const CONNECTIONS: usize = 256;

/// The time allowed for a TLS handshake, for a request's head, and between requests.
const HEAD_WITHIN: Duration = Duration::from_secs(15);

const HEAD_BYTES: usize = 64 << 10;

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(crate) async fn open(home: &Home, site: &Site) -> Result<Self> {
        let tls = tls::acceptor(home, site)?;
        let failed = |cause| Error::io(&format!("listen on {}", site.listen), &cause);
        Ok(Self { socket: TcpListener::bind(site.listen).await.map_err(failed)?, tls })
    }

    pub(crate) async fn serve(self, router: Router) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept(), if connections.len() < CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
            };
            let Ok((stream, peer)) = accepted else {
                // The process has most likely run out of file descriptors.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let (tls, router) = (self.tls.clone(), router.clone());
            connections.spawn(async move {
                let Some(tls) = tls else { return converse(stream, peer, router).await };
                if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_WITHIN, tls.accept(stream)).await
                {
                    converse(stream, peer, router).await;
                }
            });
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: SocketAddr,
    router: Router,
) {
    let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(router));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(HEAD_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}
