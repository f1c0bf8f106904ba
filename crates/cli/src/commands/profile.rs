use std::path::PathBuf;

use amp_mesh_api::{Context, here};
use amp_mesh_profiles::profile::{self, Imported, Library, Profile, Scope};
use amp_mesh_protocol::{Result, err};
use amp_mesh_providers::Provider;
use serde_json::{Value, json};

use crate::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the profiles that apply here
    #[command(after_help = "Example:\n  amp profile ls")]
    Ls,
    /// Print a profile
    #[command(after_help = "Example:\n  amp profile show reviewer")]
    Show {
        /// The profile
        name: String,
    },
    /// Copy profiles, such as CAO's, to where amp finds them
    #[command(after_help = "Example:\n  amp profile import ~/profiles")]
    Import {
        /// Markdown files, or folders of them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Into this project's profiles instead of your own
        #[arg(long)]
        project: bool,
    },
    /// Let a profile of this project set commands and options, until it changes
    #[command(after_help = "Example:\n  amp profile trust deployer")]
    Trust {
        /// The profile
        name: String,
    },
}

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    let library = Library { home: &context.home, here: &here()? };
    match command {
        Command::Ls => ls(context, &library),
        Command::Show { name } => {
            let profile = library.find(&name)?;
            let value = print::merged(keys(context, &profile), json!({"source": profile.text}));
            print::report(&value, || profile.text.clone())
        }
        Command::Import { paths, project } => import(context, &library, &paths, project),
        Command::Trust { name } => {
            context.require_person("trust a profile")?;
            let profile = library.named(&name)?;
            library.trust(&profile)?;
            print::report(&keys(context, &profile), || format!("{} is trusted", profile.name))
        }
    }
}

fn ls(context: &Context, library: &Library) -> Result<()> {
    let (mut values, mut rows) = (Vec::new(), Vec::new());
    for (name, profile) in library.all() {
        match profile {
            Ok(profile) => {
                let value = keys(context, &profile);
                let from = match profile.scope {
                    Scope::Project => "project",
                    Scope::BuiltIn => "built in",
                    Scope::User | Scope::File => "user",
                };
                let provider = value["provider"].as_str().unwrap_or("-").into();
                let description = profile.description.lines().next().unwrap_or_default().into();
                rows.push([name, from.into(), provider, description]);
                values.push(value);
            }
            Err(error) => {
                print::error(&error);
                values.push(json!({"name": name, "error": error.message}));
            }
        }
    }
    print::report(&values, || print::headed(["NAME", "FROM", "PROVIDER", "DESCRIPTION"], rows))
}

/// A broken profile does not stop the others from being imported.
fn import(context: &Context, library: &Library, paths: &[PathBuf], project: bool) -> Result<()> {
    context.require_person("import profiles")?;
    let files: Vec<_> = paths.iter().flat_map(|path| profile::files_in(path)).collect();
    if files.is_empty() {
        return Err(err!(InvalidInput, "there is no profile in that folder")
            .hint("a profile is a Markdown file; CAO keeps them in its agent-store folder"));
    }
    let (mut values, mut lines, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for file in &files {
        let imported = library.import(file, project).and_then(|imported| {
            project.then(|| library.trust(&imported.profile)).transpose().map(|_| imported)
        });
        match imported {
            Ok(Imported { profile, replaced }) => {
                let moved =
                    replaced.map(|it| format!("the one it replaces is now {}", it.display()));
                let warnings = concerns(context, &profile).into_iter().chain(moved);
                print::warnings(warnings.map(|it| format!("{}: {it}", profile.name)));
                lines.push(format!("imported {}", profile.name));
                values.push(keys(context, &profile));
            }
            Err(error) => errors.push(error),
        }
    }
    print::report(&values, || lines.join("\n"))?;
    print::all_but_the_last(errors)
}

fn keys(context: &Context, profile: &Profile) -> Value {
    json!({
        "name": profile.name,
        "description": profile.description,
        "scope": profile.scope,
        "path": profile.path.as_ref().map(|path| path.to_string_lossy()),
        "provider": profile.provider(&context.home).ok().flatten(),
        "warnings": concerns(context, profile),
    })
}

/// Why the profile cannot be spawned, and which of its settings would be ignored.
fn concerns(context: &Context, profile: &Profile) -> Vec<String> {
    let (role, provider) = (profile.role(), profile.provider(&context.home));
    let refusals = role.as_ref().err().into_iter().chain(provider.as_ref().err());
    let mut concerns: Vec<_> =
        refusals.map(|it| format!("{it}, so it cannot be spawned")).collect();
    concerns.extend(profile.warnings.clone());
    let directory = context.home.providers();
    match (role, provider) {
        (Ok(role), Ok(Some(name))) => {
            let provider = Provider::load(&name, &directory);
            concerns.extend(provider.iter().flat_map(|provider| provider.shortfalls(&role)));
        }
        (Ok(role), Ok(None)) if !role.options.is_empty() => {
            let names = Provider::names(&directory);
            let all = Vec::from_iter(names.iter().flat_map(|it| Provider::load(it, &directory)));
            let unused =
                role.options.keys().filter(|key| !all.iter().any(|it| it.uses_option(key)));
            concerns
                .extend(unused.map(|key| format!("no provider uses `{key}`, so it is ignored")));
        }
        _ => {}
    }
    concerns
}
