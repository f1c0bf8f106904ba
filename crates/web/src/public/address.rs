//! The protocol's addresses and ids, and ours in its terms.

use std::fmt;

use amp_mesh_protocol::{MessageId, Timestamp};

/// The provider that the stock client takes to be on its own machine, unless it is told another.
pub(super) const LOCAL_DOMAIN: &str = "aimaestro.local";

/// Our domain, for a client that registers with us as with any other provider.
pub(super) const DOMAIN: &str = "amp-mesh.internal";

/// The tenant of a client that names none.
pub(super) const TENANT: &str = "default";

/// `name@[scope.]tenant.provider`, in lower case. A short one has no tenant, or no provider.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct PublicAddress {
    pub name: String,
    pub tenant: Option<String>,
    pub provider: Option<String>,
}

impl PublicAddress {
    /// Whether the address names no provider, or one of the names that this provider goes by.
    pub(super) fn is_here(&self) -> bool {
        let ours = [DOMAIN, LOCAL_DOMAIN, "default.local"];
        self.provider.as_deref().is_none_or(|provider| ours.contains(&provider))
    }

    /// Like the stock client, it takes the last two labels for the provider.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
        if text.len() > 254 || !text.bytes().all(is_plain) {
            return None;
        }
        let text = text.to_ascii_lowercase();
        let Some((name, domain)) = text.split_once('@') else {
            return Some(Self { name: text, ..Self::default() });
        };
        let labels = Vec::from_iter(domain.split('.'));
        let (tenant, provider) = match labels[..] {
            _ if !labels.iter().all(|label| is_label(label)) => return None,
            [tenant] | [tenant, "local"] => (Some(tenant), None),
            [.., tenant, second, top] => (Some(tenant), Some(format!("{second}.{top}"))),
            _ => (None, Some(domain.into())),
        };
        Some(Self { name: name.into(), tenant: tenant.map(Into::into), provider })
    }
}

impl fmt::Display for PublicAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domain = Vec::from_iter(self.tenant.iter().chain(&self.provider).map(String::as_str));
        write!(f, "{}@{}", self.name, domain.join("."))
    }
}

pub(super) fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// The stock client can read no message whose id has another form.
pub(super) fn public_id(id: MessageId, sent_at: Timestamp) -> String {
    format!("msg_{}_{id}", sent_at.0 / 1000)
}

pub(super) fn our_id(public: &str) -> Option<MessageId> {
    public.rsplit(['_', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_stock_client_reads_it() {
        for (text, tenant, provider) in [
            ("Wren@repo.Lab.mesh.example", Some("lab"), Some("mesh.example")),
            ("wren@lab.local", Some("lab"), None),
            ("wren@lab", Some("lab"), None),
            ("wren@mesh.example", None, Some("mesh.example")),
            ("wren", None, None),
        ] {
            let parsed = PublicAddress::parse(text).unwrap();
            assert_eq!(
                (&*parsed.name, parsed.tenant.as_deref(), parsed.provider.as_deref()),
                ("wren", tenant, provider)
            );
        }
        for text in ["wren|x@lab", "wren@", "wren@a..b", "wren@a@b", "wrén"] {
            assert_eq!(PublicAddress::parse(text), None, "{text}");
        }
    }
}
