//! The parts of the OpenAPI document that belong to no one route.

use axum::Router;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Info, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::App;
use crate::problem::Problem;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Shared;

/// Returns the router, and the document that describes its routes.
pub(crate) fn describe(routes: OpenApiRouter<App>) -> (Router<App>, OpenApi) {
    let shared = OpenApiRouter::with_openapi(<Shared as utoipa::OpenApi>::openapi());
    let (router, mut document) = shared.merge(routes).split_for_parts();
    document.info = Info::new("amp", env!("CARGO_PKG_VERSION"));
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    document.security = Some(vec![SecurityRequirement::new("bearer", [""; 0])]);
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let refusal =
        ResponseBuilder::new().description("Refused").content("application/json", problem).build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    (router, document)
}
