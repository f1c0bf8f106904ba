//! The templates in a provider's file, and how their mistakes are reported.

use amp_mesh_host::written::line_at;
use amp_mesh_protocol::{Error, Result};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{filters, mistakes};

/// A template, kept as text because a sidecar has no use for a compiled one.
#[derive(Debug, Deserialize)]
#[serde(from = "Spanned<String>")]
pub(super) struct Template {
    source: Spanned<String>,
    file: String,
    key: String,
    /// The line of `file` on which `source` starts.
    line: usize,
}

impl From<Spanned<String>> for Template {
    fn from(source: Spanned<String>) -> Self {
        Self { source, file: String::new(), key: String::new(), line: 1 }
    }
}

impl Template {
    /// Notes where in the text of `file` the template stands.
    pub(super) fn locate(&mut self, file: &str, text: &str, key: &str) {
        // TOML drops a newline that directly follows the opening quotes.
        let written = text.get(self.source.span()).unwrap_or_default();
        let skipped = written.starts_with("'''\n") || written.starts_with("\"\"\"\n");
        self.line = line_at(text, self.source.span().start) + usize::from(skipped);
        (self.file, self.key) = (file.to_owned(), key.to_owned());
    }

    /// Finds syntax errors. Other errors show only when the template is rendered.
    pub(super) fn compile(&self) -> Result<()> {
        let environment = Environment::empty();
        let compiled = environment.template_from_str(self.source.get_ref());
        compiled.map(drop).map_err(|error| self.failed(&error))
    }

    /// The result, trimmed, of a template that can only read.
    pub(super) fn text(&self, variables: &impl Serialize) -> Result<String> {
        self.render(Environment::new(), variables)
    }

    /// Whether a template that asks a question gives `true`. `None` if it cannot be rendered.
    pub(super) fn is_true(&self, variables: &impl Serialize) -> Option<bool> {
        Some(self.text(variables).ok()?.eq_ignore_ascii_case("true"))
    }

    pub(super) fn render(
        &self,
        mut environment: Environment,
        variables: &impl Serialize,
    ) -> Result<String> {
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        filters::add_to(&mut environment);
        let text = environment.render_str(self.source.get_ref(), Serde(variables));
        Ok(text.map_err(|error| self.failed(&error))?.trim().to_owned())
    }

    /// Compiles it once for many renderings, in which what is missing is no error. A failure gives
    /// `None`, since its message could quote the variables.
    pub(super) fn lenient(&self) -> impl Fn(&serde_json::Value) -> Option<String> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        filters::add_to(&mut environment);
        let _ = environment.add_template("rows", self.source.get_ref());
        move |variables| environment.get_template("rows").ok()?.render(Serde(variables)).ok()
    }

    pub(super) fn split(&self, text: &str) -> Result<Vec<String>> {
        shlex::split(text).ok_or_else(|| {
            let cause = "a quote in the result is not closed";
            mistakes::broken(&self.file, self.line, &self.key, cause)
                .hint("pass each value through the `shell` filter")
        })
    }

    fn failed(&self, error: &minijinja::Error) -> Error {
        // The error of a failed effect is complete, and needs no place in the file.
        let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<Error>());
        cause.cloned().unwrap_or_else(|| {
            let line = self.line + error.line().unwrap_or(1).saturating_sub(1);
            let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
            mistakes::broken(&self.file, line, &self.key, &format!("{}{detail}", error.kind()))
        })
    }
}
