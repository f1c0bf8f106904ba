//! Email: out over SMTP with lettre, and in over IMAP.

mod auth_results;
mod imap;
mod reading;
mod verifier;

use std::time::Duration;

use amp_mesh_protocol::{Result, excerpt};
use async_trait::async_trait;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use reqwest::Url;

use self::imap::Imap;
use self::verifier::Verifier;
use super::http::{self, ANSWER_WITHIN, is_loopback};
use crate::Gateway;
use crate::adapter::{Adapter, Intake, Place, Post, Posted, Trouble};

const SUBJECT_CHARS: usize = 120;

pub(super) struct Email {
    address: Address,
    smtp: AsyncSmtpTransport<Tokio1Executor>,
    imap: Imap,
}

#[derive(Clone, Copy, PartialEq)]
enum Security {
    Tls,
    StartTls,
    /// Only for a server on this machine.
    None,
}

struct Server {
    host: String,
    port: u16,
    security: Security,
}

impl Server {
    /// `ports` are the protocol's default ports, with implicit TLS and without it.
    fn at(url: &Url, ports: (u16, u16)) -> Self {
        let host = http::host(url);
        let (security, port) = match url.scheme().ends_with('s') {
            true => (Security::Tls, ports.0),
            false if is_loopback(host) => (Security::None, ports.1),
            false => (Security::StartTls, ports.1),
        };
        Self { host: host.into(), port: url.port().unwrap_or(port), security }
    }
}

impl Email {
    pub(super) fn new(Gateway { settings, secrets, .. }: &Gateway) -> Result<Self> {
        let address = settings.require("address", &settings.address)?;
        let people = settings.allow.iter().chain(&settings.chat).map(String::as_str);
        let mut addresses = [address].into_iter().chain(people);
        if let Some(wrong) = addresses.find(|it| it.parse::<Address>().is_err()) {
            return Err(settings.fault(format!("{wrong:?} is not an email address")));
        }
        let address: Address = address.parse().map_err(|_| settings.fault("--address is wrong"))?;
        let url = |key: &str, value, schemes| {
            http::parse_url(settings, &format!("--{key}"), settings.require(key, value)?, schemes)
        };
        let smtp = url("smtp", &settings.smtp, &["smtps", "smtp"])?;
        let imap = url("imap", &settings.imap, &["imaps", "imap"])?;
        let user = settings.user.clone().unwrap_or(address.to_string());
        let password = secrets.get("EMAIL_PASSWORD");

        crate::crypto::provider();
        let Server { host, port, security } = Server::at(&smtp, (465, 587));
        let tls =
            || TlsParameters::new(host.clone()).map_err(|cause| settings.fault(cause.to_string()));
        let tls = match security {
            Security::Tls => Tls::Wrapper(tls()?),
            Security::StartTls => Tls::Required(tls()?),
            Security::None => Tls::None,
        };
        let smtp =
            AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host).port(port).tls(tls);
        let smtp = smtp.credentials(Credentials::new(user.clone(), password.into())).build();
        let server = Server::at(&imap, (993, 143));
        let verifier = (settings.verify_sender != Some(false)).then(|| {
            Verifier::new(&server.host, settings.authserv_id.as_deref(), address.domain())
        });
        let imap = Imap { server, user, password: password.into(), verifier };
        Ok(Self { address, smtp, imap })
    }

    /// Returns the mail, and the place that the conversation has once the mail is sent.
    fn compose(&self, Post { id, place, text, .. }: &Post<'_>) -> Option<(Message, Place)> {
        let id = format!("{id}@{}", self.address.domain());
        let begun = || excerpt(text.lines().next().unwrap_or_default(), SUBJECT_CHARS);
        let subject = place.subject.as_deref().map_or_else(begun, |it| excerpt(it, SUBJECT_CHARS));
        let is_reply = subject.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("re:"));
        let prefix = if place.reply_to.is_none() || is_reply { "" } else { "Re: " };
        let auto_submitted = HeaderName::new_from_ascii_str("Auto-Submitted");
        let mut mail = Message::builder()
            .from(self.address.clone().into())
            .to(place.chat.parse::<Address>().ok()?.into())
            .message_id(Some(format!("<{id}>")))
            .subject(format!("{prefix}{subject}"))
            // This header keeps an out-of-office reply from starting a loop.
            .raw_header(HeaderValue::new(auto_submitted, "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN);
        if let Some(answered) = &place.reply_to {
            let root = place.thread.iter().filter(|root| *root != answered);
            let references = Vec::from_iter(root.chain([answered]).map(|id| format!("<{id}>")));
            mail = mail.in_reply_to(format!("<{answered}>")).references(references.join(" "));
        }
        let (thread, reply_to) = (place.thread.clone().or(Some(id.clone())), Some(id));
        let onward = Place { chat: place.chat.clone(), thread, reply_to, subject: Some(subject) };
        Some((mail.body(text.to_string()).ok()?, onward))
    }
}

#[async_trait]
impl Adapter for Email {
    async fn post(&self, post: &Post<'_>) -> Result<Posted, Trouble> {
        let (mail, place) =
            self.compose(post).ok_or(Trouble::Rejected("the address is not valid".into()))?;
        let sending = tokio::time::timeout(5 * ANSWER_WITHIN, self.smtp.send(mail));
        let sent = sending.await.map_err(|_| Trouble::outage("the SMTP server does not answer"))?;
        let Err(error) = sent else {
            let id = place.reply_to.clone();
            return Ok(Posted { id, place: Some(place), rest: Duration::ZERO });
        };
        let cause = format!("SMTP: {error}");
        Err(match error.status().map(u16::from) {
            Some(530 | 534 | 535 | 538) => Trouble::Revoked(cause),
            Some(501 | 550..) => Trouble::Rejected(cause),
            Some(450 | 452 | 500..) => Trouble::Closed(cause),
            // For example, an address is not ASCII and the server takes only ASCII.
            None if error.is_client() => Trouble::Closed(cause),
            _ => Trouble::Outage(cause),
        })
    }

    async fn listen(&self, intake: &dyn Intake) -> Result<(), Trouble> {
        self.imap.watch(intake, self.address.as_ref()).await
    }
}
