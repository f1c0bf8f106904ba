//! Reads a request's query, and refuses a wrong one in the words of the OpenAPI document.

use std::error::Error as _;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use utoipa::openapi::path::Parameter;

use crate::problem::{Answer, Refusal};

const SEE_DOCUMENT: &str = "/openapi.json describes this route's parameters";

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned + IntoParams, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        read(&parts.uri).map(Self)
    }
}

fn read<T: DeserializeOwned + IntoParams>(uri: &Uri) -> Answer<T> {
    let cause = match axum::extract::Query::try_from_uri(uri) {
        Ok(axum::extract::Query(query)) => return Ok(query),
        Err(rejection) => rejection.source().unwrap_or(&rejection).to_string(),
    };
    // A cause begins with the name of its parameter, if it has one.
    let about = |Parameter { name, description, .. }| {
        let cause = cause.strip_prefix(&name)?.strip_prefix(": ")?;
        let hint = description.map_or(SEE_DOCUMENT.into(), |text| format!("{name}: {text}"));
        Some(Refusal::invalid(&name, format!("its value cannot be read ({cause})")).hint(hint))
    };
    Err(T::into_params(|| None).into_iter().find_map(about).unwrap_or_else(|| {
        Refusal::bad_request(format!("the query cannot be read ({cause})")).hint(SEE_DOCUMENT)
    }))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    struct Example {
        /// A whole number of seconds
        wait: u32,
    }

    #[test]
    fn a_wrong_value_is_named_with_what_it_should_be() {
        let read = |uri| read::<Example>(&Uri::from_static(uri));
        assert_eq!(read("/?wait=5").unwrap().wait, 5);
        let wrong = read("/?wait=5s").unwrap_err().as_frame();
        assert_eq!((&wrong["error"], &wrong["field"]), (&"invalid_field".into(), &"wait".into()));
        assert_eq!(wrong["hint"], "wait: A whole number of seconds");
        let missing = read("/").unwrap_err().as_frame();
        assert_eq!(missing["message"], "the query cannot be read (missing field `wait`)");
    }
}
