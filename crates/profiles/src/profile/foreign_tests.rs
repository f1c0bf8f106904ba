//! Agent files that were written for other tools, and front matter that has come apart.

use amp_mesh_providers::Ability;
use amp_mesh_providers::Ability::*;

use super::*;

const READ_ONLY: [Ability; 3] = [FsWrite, ExecuteBash, WebFetch];

fn parse(text: &str) -> Result<Profile> {
    Profile::parse(Path::new("p.md"), Scope::File, text.as_bytes())
}

fn with(keys: &str) -> Profile {
    parse(&format!("---\n{keys}\n---\nLook.")).unwrap()
}

fn denied(profile: &Profile) -> Vec<Ability> {
    profile.role().unwrap().denied.into_iter().collect()
}

#[test]
fn each_clis_way_to_say_read_only_is_understood() {
    for keys in [
        "tools: Read, Grep, Glob, TodoWrite, Task(a, b), mcp__notes__read",
        "tools: Read Grep Glob",
        "tools:\n  - read_file\n  - grep_search\n  - list_directory",
        "tools: ['read', 'search/codebase', 'github/*']",
        "disallowedTools: Write, Edit, Bash, WebFetch",
        "tools: {write: false, edit: false, bash: false, webfetch: false}",
        "tools: {'*': false, read: true, glob: true}",
        "permission: {edit: deny, bash: {'*': deny}, webfetch: deny, read: allow}",
        "permissions:\n- {action: '*', resource: '*', effect: deny}\n- {action: read, effect: allow}\n\
         - {action: grep, resource: '*', effect: allow}",
        "permissions: {allow: [Read], deny: [Write, Bash, WebFetch]}",
        "readonly: true\ndeniedTools: [web]",
        "role: reviewer\ntools: ['*']",
        "allowedTools: ['fs_*']\ntools: Read, Glob, Bash",
    ] {
        let profile = with(keys);
        assert_eq!((denied(&profile), profile.warnings), (READ_ONLY.into(), vec![]), "{keys}");
    }
    assert_eq!(denied(&with("tools: []")), Ability::ALL);
    assert_eq!(denied(&with("tools: ['@builtin']")), []);
    assert_eq!(with("tools:").warnings.len(), 1);
}

#[test]
fn a_rule_that_is_finer_than_a_kind_of_tool_denies_the_kind_and_says_so() {
    for keys in [
        "tools: Read, Glob, Edit, WebFetch, Bash(git diff:*, git log:*)",
        "tools: [read, search, edit, web, execute/runTests]",
        "disallowedTools: Bash(rm *)",
        "permission: {bash: ask}",
        "permission: {bash: {'git *': allow, '*': deny}}",
        "permission: {bash: {'rm *': deny}}",
        "permissions: [{action: shell, resource: 'git push *', effect: deny}]",
    ] {
        let profile = with(keys);
        assert_eq!(denied(&profile), [ExecuteBash], "{keys}");
        assert!(profile.warnings.concat().contains("all of execute_bash is denied"), "{keys}");
    }
    let keys = "permissions:\n- {action: '*', effect: deny}\n\
                - {action: shell, resource: 'git *', effect: allow}";
    assert_eq!(denied(&with(keys)), Ability::ALL);
}

#[test]
fn a_limit_that_cannot_be_kept_stops_the_launch() {
    for (keys, cause) in [
        ("disallowedTools: Bsh", "cannot deny the tool \"Bsh\""),
        ("disallowedTools: mcp__github", "cannot deny the tool"),
        ("hooks: {PreToolUse: [{matcher: Bash}]}", "the hook that guards"),
    ] {
        assert!(with(keys).role().unwrap_err().message.contains(cause), "{keys}");
    }
    let filtered =
        with("mcp-servers: {a: {command: a, tools: [one]}, b: {command: b, tools: ['*']}}");
    assert_eq!(Vec::from_iter(filtered.role().unwrap().mcp_servers.into_keys()), ["b"]);
    assert_eq!(filtered.warnings.len(), 1);
}

#[test]
fn the_other_keys_are_read_as_their_writers_mean_them() {
    let profile = with(
        "name: API Architect\nmodel: Inherit\n\
         description: Use it early. Examples: <example>Context: a change\\nuser: \"look\"</example>\n\
         mcpServers:\n  - mine\n  - notes: {command: notes-server}",
    );
    assert_eq!((&*profile.name, &profile.model), ("API-Architect", &None));
    assert!(profile.description.ends_with("user: \"look\"</example>"));
    assert_eq!(Vec::from_iter(profile.role().unwrap().mcp_servers.into_keys()), ["notes"]);
    assert_eq!(name::of_file(Path::new("planner.agent.md")), "planner");
}

#[test]
fn keys_outside_the_front_matter_are_refused() {
    for (text, line) in [
        ("name: a\ntools: Read\n---\nLook.", 1),
        ("description: a\nmodel: b\n\nLook.", 1),
        ("Name: a\nTools: Read, Grep\n---\nLook.", 2),
        ("\n\ntools:\n  - Read\n---\nLook.", 3),
        ("—\nrole: reviewer\n—\nLook.", 2),
        ("--\nname: a\n--\nLook.", 2),
        ("# Mine\n---\nallowedTools: [fs_read]\n---", 3),
        ("<!-- mine -->\n---\ncolor: red\npermission:\n  edit: deny\n---", 4),
        ("```yaml\n---\nname: a\ntools: Read\n---\n```\nLook.", 4),
        ("--- name: a\ntools: Read\n---", 2),
        ("+++\ntools = ['Read']\n+++", 2),
        ("sandbox_mode = \"read-only\"", 1),
        ("{\"name\": \"a\", \"tools\": []}", 1),
        ("---\n---\nname: a\ntools: Read\n---\nLook.", 4),
        ("---\nname: a\n---\n\n---\ndisallowedTools: Bash\n---", 6),
    ] {
        let message = parse(text).expect_err(text).message;
        assert!(message.starts_with(&format!("p.md, line {line}: ")), "{text}\n{message}");
        assert!(message.contains("outside the front matter"), "{message}");
    }
}

#[test]
fn a_limit_under_a_wrong_key_is_refused() {
    for keys in [
        "description: |\n  Looks.\n  tools: Read, Grep",
        "description: Looks. tools: Read, Grep",
        "tool: Read",
        "excludeTools: [Bash]",
        "permision: {edit: deny}",
        "permission: read-only",
        "metadata: {tools: [Read]}",
    ] {
        assert!(parse(&format!("---\n{keys}\n---\n")).is_err(), "{keys}");
    }
}

#[test]
fn an_empty_file_is_no_profile() {
    assert_eq!(parse(" \n").unwrap_err().message, "p.md is empty");
}

#[test]
fn prose_that_resembles_keys_stays_prompt() {
    for text in [
        "Role: you review.\n---\nNote: be brief.",
        "You write profiles, such as:\n```\n---\nname: a\ntools: Read\n---\n```",
        "Tools: use whichever fit.\nPermissions: none are needed.\nRead-only: change nothing.",
        "---\nrole: reviewer\n---\nRole: Reviewer\n\nYou say which\ntools: Read or Grep.",
        "---\ndescription: Knows these tools: git and make\n---\n",
    ] {
        assert_eq!(parse(text).map(|it| it.warnings), Ok(vec![]), "{text}");
    }
}

#[test]
fn l11_a_list_of_tools_that_names_no_server_denies_the_users_own() {
    for (keys, is_denied) in [
        ("tools: Read, Grep", true),
        ("tools: ['@builtin']", true),
        ("tools: Read, mcp__notes__read", false),
        ("tools: ['*']", false),
        ("role: reviewer", false),
    ] {
        assert_eq!(with(keys).role().unwrap().denies_user_servers, is_denied, "{keys}");
    }
}
