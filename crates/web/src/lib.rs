//! The HTTP server's process. It keeps no mail: each request is one to some mailbox.

mod access;
mod api;
mod body;
mod dashboard;
mod guard;
mod hooks;
mod listener;
mod openapi;
mod ping;
mod problem;
mod public;
mod query;
mod site;
mod tls;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use amp_mesh_host::{Daemon, Home, Settings};
use amp_mesh_mailbox::Client;
use amp_mesh_protocol::{Name, Result};
use axum::routing::get;
use axum::{Json, Router, middleware};
use tower::Layer;
use utoipa_axum::router::OpenApiRouter;

pub use self::ping::ping;

#[cfg(feature = "fuzzing")]
pub use self::public::read_routing;
pub use self::site::Site;
pub use self::tokens::{Scope, Token};
use amp_mesh_api::context::Context;

const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(1);

type App = Arc<Server>;

struct Server {
    home: Home,
    settings: Settings,
    mcp_calls: amp_mesh_mcp::Tracking,
    site: Site,
    rates: access::Rates,
    hooks: hooks::Reception,
    provider: public::Provider,
}

impl Server {
    fn home(&self) -> &Home {
        &self.home
    }

    fn context(&self) -> Context {
        Context::with(&self.home, &self.settings.current())
    }

    fn mailbox(&self, name: &Name) -> Client {
        Client::new(self.home(), name)
    }
}

pub async fn run(home: &Home, interrupted: impl Future<Output = ()>) -> Result<()> {
    let Some(health_checks) = Daemon::Web.claim(home)? else { return Ok(()) };
    tokio::select! {
        () = interrupted => {}
        () = Daemon::Broker.supervise(home, || home.web_settings().exists()) => {}
        never = health_checks => match never {},
        () = serve(home) => {}
    }
    Ok(())
}

/// Waits for a port that is taken, and logs each new cause once.
async fn serve(home: &Home) {
    let mut logged = None;
    loop {
        let serving = async {
            let Some(site) = Site::load(home)? else { return Ok(()) };
            let listener = listener::Listener::open(home, &site).await?;
            let (rates, provider) = (access::Rates::new(site.rate), public::Provider::open(home)?);
            let _ = site.note_served(home);
            tracing::info!(pid = std::process::id(), url = site.url(), "the HTTP server is up");
            let app = Server {
                home: home.clone(),
                settings: Settings::new(home),
                mcp_calls: Default::default(),
                site,
                rates,
                hooks: Default::default(),
                provider,
            };
            match listener.serve(router(Arc::new(app))).await {}
        };
        match serving.await {
            Ok(()) => return,
            Err::<_, amp_mesh_protocol::Error>(error) if logged.as_ref() != Some(&error) => {
                tracing::error!(%error, "the HTTP server cannot listen");
                logged = Some(error);
            }
            Err(_) => {}
        }
        tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
    }
}

fn router(app: App) -> Router {
    let routes = OpenApiRouter::with_openapi(openapi::blank());
    let (routes, document) = routes
        .merge(api::routes())
        .merge(public::routes())
        .merge(hooks::routes())
        .split_for_parts();
    let document = Json(openapi::complete(document));
    let routes = routes
        .merge(dashboard::routes())
        .route("/openapi.json", get(async || document))
        .with_state(app.clone());
    // Around the router, since the guard may change the path.
    Router::new().fallback_service(middleware::from_fn_with_state(app, guard::guard).layer(routes))
}
