//! What the names that CLIs give their tools mean here.

use amp_mesh_providers::Ability;
use amp_mesh_providers::Ability::*;

use crate::front_matter::spelling;

/// The tools that each set of abilities covers, by [`spelling`]. The last group needs none: its
/// tools only plan, ask or delegate, and subagents inherit the CLI's limits.
const NAMES: [(&[Ability], &str); 8] = [
    (&Ability::ALL, "all"),
    (&[FsRead, FsList, FsWrite], "fs"),
    (&[FsRead], "fsread read readfile readmanyfiles view notebookread lsp"),
    (
        &[FsList],
        "fslist glob grep rg ls list listdirectory grepsearch searchfilecontent search codebase \
         usages",
    ),
    (
        &[FsWrite],
        "fswrite write edit multiedit notebookedit writefile replace patch applypatch create \
         editfiles",
    ),
    (
        &[ExecuteBash],
        "executebash bash shell powershell runshellcommand execute runcommands runinterminal",
    ),
    (&[WebFetch], "webfetch websearch googlewebsearch codesearch web fetch"),
    (
        &[],
        "task agent subagent todo todos todowrite todoread writetodos skill question \
         askuserquestion exitplanmode bashoutput killbash killshell doomloop externaldirectory",
    ),
];

#[derive(Debug, PartialEq)]
pub(super) enum Tool {
    Whole(&'static [Ability]),
    /// Some of its uses, as in `Bash(git diff:*)`, or one of a set, as in `execute/runTests`.
    Part(&'static [Ability]),
    /// All the tools of an MCP server.
    Server,
    Unknown,
}

impl Tool {
    pub(super) fn named(name: &str) -> Self {
        let known = |name: &str| {
            let name = if name == "*" { "all".into() } else { spelling(name) };
            NAMES.iter().find(|(_, names)| names.split(' ').any(|it| it == name)).map(|it| it.0)
        };
        if name.starts_with('@') || name.starts_with("mcp_") || name.ends_with("/*") {
            let is_one_tool = name.starts_with('@') && name.contains('/');
            return if is_one_tool { Self::Unknown } else { Self::Server };
        }
        let found = match (name.split_once('('), name.split_once('/')) {
            (Some((tool, "*)")), _) => known(tool).map(Self::Whole),
            (Some((tool, _)), _) => known(tool).map(Self::Part),
            (None, Some((set, tool))) => {
                known(set).map(|set| known(tool).map_or(Self::Part(set), Self::Whole))
            }
            (None, None) => known(name).map(Self::Whole),
        };
        found.unwrap_or(Self::Unknown)
    }
}
